package server

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"strconv"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

// arguments are checked here and not against the schema, because the schema validator's
// messages do not tell a model what to send instead.
type arguments map[string]json.RawMessage

func parseArguments(raw json.RawMessage) (arguments, error) {
	var args arguments
	if len(raw) > 0 && json.Unmarshal(raw, &args) != nil {
		return nil, argumentError("arguments must be an object")
	}
	return args, nil
}

// parameter is an argument of a tool, as its schema shows it.
type parameter interface {
	describe() (name string, schema *jsonschema.Schema, required bool)
}

type textParameter struct {
	name, description string
	choices           []string
	optional          bool
}

func (p textParameter) describe() (string, *jsonschema.Schema, bool) {
	schema := &jsonschema.Schema{Type: "string", Description: p.description}
	for _, choice := range p.choices {
		schema.Enum = append(schema.Enum, choice)
	}
	return p.name, schema, !p.optional
}

// read returns the empty string if the argument is absent or is not a string.
func (p textParameter) read(args arguments) (text string) {
	_ = json.Unmarshal(args[p.name], &text)
	return text
}

type numberParameter struct {
	name, description string
	min, max          int  // max is 0 for an id, whose range depends on the library
	defaultValue      *int // nil if the argument is required
}

func (p numberParameter) describe() (string, *jsonschema.Schema, bool) {
	schema := &jsonschema.Schema{Type: "integer", Description: p.description, Minimum: new(float64(p.min))}
	if p.max > 0 {
		schema.Maximum = new(float64(p.max))
	}
	if p.defaultValue != nil {
		schema.Default = json.RawMessage(strconv.Itoa(*p.defaultValue))
	}
	return p.name, schema, p.defaultValue == nil
}

func (p numberParameter) read(args arguments) (int, error) {
	if n, ok := p.readUpTo(p.max, args); ok {
		return n, nil
	}
	return 0, argumentErrorf("%s must be a whole number from %d to %d", p.name, p.min, p.max)
}

// readUpTo reads a number by its value, as the gate's caps do: 5, 5.0 and "5" are all five.
func (p numberParameter) readUpTo(highest int, args arguments) (int, bool) {
	raw := args[p.name]
	if (raw == nil || string(raw) == "null") && p.defaultValue != nil {
		return *p.defaultValue, true
	}
	var text string
	if json.Unmarshal(raw, &text) != nil {
		text = string(raw)
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || n != math.Trunc(n) || n < float64(p.min) || n > float64(highest) {
		return 0, false
	}
	return int(n), true
}

var bookID = numberParameter{name: "book_id", min: 1, description: "A passage's bookId, or the number in a book resource's URI."}

func bookFrom(ctx context.Context, v library.View, args arguments) (library.Book, error) {
	id, ok := bookID.readUpTo(math.MaxInt32, args)
	if ok {
		if b, err := v.Book(ctx, id); !errors.Is(err, library.ErrNotFound) {
			return b, err
		}
	}
	last, err := v.LastBookID(ctx)
	switch {
	case err != nil:
		return library.Book{}, err
	case last == 0:
		return library.Book{}, argumentError("no book_id is valid: the library has no books yet")
	case ok && id < last:
		return library.Book{}, argumentErrorf("book %d has been removed from the library; search_library gives each passage's bookId", id)
	}
	return library.Book{}, argumentErrorf("book_id is required and must be from 1 to %d; search_library gives each passage's bookId", last)
}

// titleFrom reads a title's id. Where the parameter allows 0, that is the book's root.
func titleFrom(ctx context.Context, v library.View, b library.Book, p numberParameter, args arguments) (library.Title, error) {
	id, ok := p.readUpTo(b.Titles, args)
	switch {
	case ok && id == 0:
		return b.Root(), nil
	case ok:
		return v.Title(ctx, b.ID, id)
	case b.Titles == 0:
		return library.Title{}, argumentErrorf("book %d has no headings for %s to name; read its pages, 1 to %d, with shamela_get_pages_range", b.ID, p.name, b.Pages)
	}
	return library.Title{}, argumentErrorf("%s must be from %d to %d in book %d; shamela_get_toc lists the titles", p.name, p.min, b.Titles, b.ID)
}
