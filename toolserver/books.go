package toolserver

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

func (c Command) listBooks(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("books", flag.ContinueOnError)
	path := libraryFlag(flags)
	asJSON := flags.Bool("json", false, "")
	if err := parseOnlyFlags(flags, args); err != nil {
		return err
	}
	if *path == "" {
		return usagef("books needs --library FILE")
	}
	lib, err := library.Open(ctx, *path)
	if err != nil {
		return err
	}
	var books []library.Book
	err = lib.Read(ctx, func(v library.View) (err error) {
		books, err = v.Books(ctx, 0, math.MaxInt32)
		return err
	})
	if err := errors.Join(err, lib.Close()); err != nil {
		return err
	}
	if *asJSON {
		encoder := json.NewEncoder(c.Stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(books)
	}
	// The Arabic comes last, where its direction cannot disturb the columns.
	table := tabwriter.NewWriter(c.Stdout, 0, 0, 2, ' ', 0)
	say(table, "ID\tPAGES\tTITLES\tDIED\tSCOPES\tBOOK\n")
	for _, b := range books {
		died := "-"
		if b.Died != nil {
			died = strconv.Itoa(*b.Died)
		}
		name := strings.TrimSuffix(b.Title+" — "+b.Author, " — ")
		say(table, "%d\t%d\t%d\t%s\t%s\t%s\n", b.ID, b.Pages, b.Titles, died, strings.Join(b.Scopes, ","), name)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	c.noteBooks(books, func(b library.Book) bool { return b.AutoNumbered },
		"Numbered automatically, so results give no printed page")
	c.noteBooks(books, func(b library.Book) bool { return b.NeedsImport },
		"Imported by an older toolserver. These are served, but their page numbers are unchecked and may be wrong.\n"+
			"Import them again to get checked pages and page ranges, editions, corrected authors and headings, endnotes as\n"+
			"footnotes, and searches that allow for hamza spellings, footnote marks and attached prefixes")
	return nil
}

// noteBooks prints a note under the table, with the ids of the books to which it applies.
func (c Command) noteBooks(books []library.Book, applies func(library.Book) bool, note string) {
	var ids []string
	for _, b := range books {
		if applies(b) {
			ids = append(ids, strconv.Itoa(b.ID))
		}
	}
	if len(ids) > 0 {
		say(c.Stdout, "\n%s. Ids: %s\n", note, strings.Join(ids, ", "))
	}
}
