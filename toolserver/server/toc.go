package server

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

// maxTitles is the most titles in one answer.
const maxTitles = 200

var (
	parentID     = numberParameter{name: "parent_id", defaultValue: new(0), description: "The title_id whose subtitles to list; 0 is the top of the book."}
	tocDepth     = numberParameter{name: "depth", min: 1, max: 5, defaultValue: new(1), description: "How many levels to list."}
	startTitleID = numberParameter{name: "start_title_id", defaultValue: new(0), description: "An answer's next_start_title_id, to go on with a long list. Keep the other arguments the same."}
	tocQuery     = textParameter{name: "query", optional: true, description: "List only the titles that have all these words, at any depth under parent_id."}
)

func tocTool() tool {
	return tool{
		name:  "shamela_get_toc",
		title: "List a book's contents",
		description: "Lists a book's chapters and sections, each with the page_id on which it starts. " +
			"Where has_children is true, call again with that title_id as parent_id to go deeper. " +
			fmt.Sprintf("An answer has at most %d titles: while has_more is true, call again with next_start_title_id. To find a chapter by its name, give query. ", maxTitles) +
			"Give a title_id to shamela_get_book_section to read it. Some books have no headings; read those with shamela_get_pages_range.",
		parameters: []parameter{bookID, parentID, tocDepth, startTitleID, tocQuery},
		output:     tocSchema(),
		run:        readTOC,
	}
}

// tocSchema is written out because a schema cannot be inferred from a recursive type.
func tocSchema() *jsonschema.Schema {
	titles := func() *jsonschema.Schema {
		return &jsonschema.Schema{Type: "array", Items: &jsonschema.Schema{Ref: "#/$defs/title"}}
	}
	return &jsonschema.Schema{
		Type: "object",
		Properties: map[string]*jsonschema.Schema{
			"titles":              titles(),
			"total_titles":        {Type: "integer", Description: "How many titles the whole list has, counting those of every level asked for."},
			"has_more":            {Type: "boolean"},
			"next_start_title_id": {Types: []string{"null", "integer"}, Description: "The start_title_id with which to go on, or null at the end of the list."},
		},
		Required: []string{"titles", "total_titles", "has_more", "next_start_title_id"},
		Defs: map[string]*jsonschema.Schema{"title": {
			Type: "object",
			Properties: map[string]*jsonschema.Schema{
				"title_id":     {Type: "integer"},
				"title_text":   {Type: "string"},
				"page_id":      {Type: "integer", Description: "The page on which the heading stands."},
				"parent_id":    {Type: "integer"},
				"has_children": {Type: "boolean", Description: "True also where children is empty because this answer does not list them."},
				"children":     titles(),
			},
			Required: []string{"title_id", "title_text", "page_id", "parent_id", "has_children", "children"},
		}},
	}
}

type tocAnswer struct {
	Titles           []*tocTitle `json:"titles"`
	Total            int         `json:"total_titles"`
	HasMore          bool        `json:"has_more"`
	NextStartTitleID *int        `json:"next_start_title_id"`

	request tocRequest
}

type tocRequest struct {
	book    library.Book
	parent  library.Title
	depth   int
	startID int
	words   []string // folded; if there are any, depth is ignored
}

type tocTitle struct {
	ID          int         `json:"title_id"`
	Text        string      `json:"title_text"`
	PageID      int         `json:"page_id"`
	ParentID    int         `json:"parent_id"`
	HasChildren bool        `json:"has_children"`
	Children    []*tocTitle `json:"children"`
}

func readTOC(ctx context.Context, v library.View, args arguments) (answer, error) {
	depth, err := tocDepth.read(args)
	if err != nil {
		return nil, err
	}
	b, err := bookFrom(ctx, v, args)
	if err != nil {
		return nil, err
	}
	parent, err := titleFrom(ctx, v, b, parentID, args)
	if err != nil {
		return nil, err
	}
	start, err := titleFrom(ctx, v, b, startTitleID, args)
	if err != nil {
		return nil, err
	}
	query := tocQuery.read(args)
	words, err := queryWords(query)
	if err != nil {
		return nil, err
	}
	// Ignoring such a query would pass the whole list off as its matches.
	if raw := string(args[tocQuery.name]); len(words) == 0 && (strings.TrimSpace(query) != "" || raw != "" && raw != "null" && raw[0] != '"') {
		return nil, argumentError("query must be a string with at least one word; leave it out to list every title")
	}
	return contents(ctx, v, tocRequest{b, parent, depth, start.ID, words})
}

func contents(ctx context.Context, v library.View, r tocRequest) (answer, error) {
	if len(r.words) > 0 {
		r.depth = math.MaxInt16
	}
	titles, err := v.Descendants(ctx, r.book.ID, r.parent, r.depth)
	if err != nil {
		return nil, err
	}
	if len(r.words) > 0 {
		finder := arabic.NewFinder(r.words, true)
		titles = slices.DeleteFunc(titles, func(t library.Title) bool { return finder.Words(t.Text).Words < len(r.words) })
	}
	result := tocAnswer{Titles: []*tocTitle{}, Total: len(titles), request: r}
	titles = slices.DeleteFunc(titles, func(t library.Title) bool { return t.ID < r.startID })
	var listed []*tocTitle
	for _, t := range titles[:min(len(titles), maxTitles)] {
		listed = append(listed, &tocTitle{t.ID, shorten(t.Text), t.FirstPage, t.Parent, t.HasChildren(), []*tocTitle{}})
	}
	listed = listed[:countThatFits(listed, itemBudget)]
	if len(listed) < len(titles) {
		result.HasMore, result.NextStartTitleID = true, &titles[len(listed)].ID
	}
	// A title whose parent is not in this answer stands at the top level. Its parent_id still places it.
	byID := map[int]*tocTitle{}
	for _, t := range listed {
		byID[t.ID] = t
		if parent, found := byID[t.ParentID]; found && len(r.words) == 0 {
			parent.Children = append(parent.Children, t)
		} else {
			result.Titles = append(result.Titles, t)
		}
	}
	return result, nil
}

func (a tocAnswer) text() string {
	var text strings.Builder
	b := a.request.book
	fmt.Fprintf(&text, "%s, page_id 1 to %d\n", bookLine(b), b.Pages)
	switch {
	case b.Titles == 0:
		text.WriteString("This book has no headings. Read it with shamela_get_pages_range.")
	case a.Total == 0 && len(a.request.words) > 0:
		text.WriteString("No title has these words. Try fewer words, or search the text with search_library.")
	case a.Total == 0:
		text.WriteString("This title has no subtitles. Read it with shamela_get_book_section.")
	case len(a.Titles) == 0:
		text.WriteString("The list ends before this start_title_id.")
	default:
		writeTitles(&text, a.Titles, "")
		text.WriteString("Read a title with shamela_get_book_section. List its subtitles with shamela_get_toc, giving it as parent_id.")
	}
	if a.HasMore {
		fmt.Fprintf(&text, "\nThis is part of a list of %d titles. To continue, call shamela_get_toc with start_title_id %d and the other arguments unchanged. "+
			"To find a title by its words, give query.", a.Total, *a.NextStartTitleID)
	}
	return text.String()
}

func writeTitles(text *strings.Builder, titles []*tocTitle, indent string) {
	for _, t := range titles {
		more := ""
		if t.HasChildren && len(t.Children) == 0 {
			more = ", has subtitles"
		}
		fmt.Fprintf(text, "%s- [title_id %d, page_id %d%s] %s\n", indent, t.ID, t.PageID, more, t.Text)
		writeTitles(text, t.Children, indent+"  ")
	}
}
