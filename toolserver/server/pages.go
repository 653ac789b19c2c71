package server

import (
	"context"
	"fmt"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

var (
	startPageID = numberParameter{name: "start_page_id", min: 1,
		description: "A passage's pageId, a title's page_id or an answer's next_start_page_id; 1 is the start of the book. Not the printed number."}
	pageCount = numberParameter{name: "count", min: 1, max: 20, defaultValue: new(5), description: "How many pages to return."}
	titleID   = numberParameter{name: "title_id", min: 1, description: "A passage's titleId or one of its chapterTitleIds, or a title_id from shamela_get_toc."}
	maxPages  = numberParameter{name: "max_pages", min: 1, max: 100, defaultValue: new(30), description: "The most pages to return."}
)

func pagesTool() tool {
	return tool{
		name:  "shamela_get_pages_range",
		title: "Read pages",
		description: "Reads consecutive pages of a book, in full, with their footnotes. Use it to read around a passage from search_library, " +
			"or to go on with a shortened section. You may get fewer pages than you asked for: while has_more is true, call again with next_start_page_id.",
		parameters: []parameter{bookID, startPageID, pageCount},
		output:     schemaOf[pagesAnswer](),
		run:        readPages,
	}
}

func sectionTool() tool {
	return tool{
		name:  "shamela_get_book_section",
		title: "Read a section",
		description: "Reads the pages of one chapter or section, with its subsections. Get the title_id from a passage of search_library or from shamela_get_toc. " +
			"The first and last pages may hold text of the neighbouring sections. " +
			"If truncated is true, go on with shamela_get_pages_range from next_start_page_id up to end_page_id.",
		parameters: []parameter{bookID, titleID, maxPages},
		output:     schemaOf[sectionAnswer](),
		run:        readSection,
	}
}

type pagesAnswer struct {
	Pages           []library.Page `json:"pages"`
	HasMore         bool           `json:"has_more"`
	NextStartPageID *int           `json:"next_start_page_id" jsonschema:"Where to continue, or null at the end of the book."`
	Source          source         `json:"source"`

	book library.Book
}

type sectionAnswer struct {
	Pages           []library.Page `json:"pages"`
	TitleText       string         `json:"title_text"`
	StartPageID     int            `json:"start_page_id"`
	EndPageID       int            `json:"end_page_id" jsonschema:"The section's last page, whether or not it was returned."`
	TotalPages      int            `json:"total_pages_in_section"`
	Truncated       bool           `json:"truncated"`
	NextStartPageID *int           `json:"next_start_page_id" jsonschema:"Where to continue with shamela_get_pages_range, or null if the section is complete."`
	ChapterPath     []string       `json:"chapter_path" jsonschema:"The section's heading and those above it, from the outermost."`
	Source          source         `json:"source"`

	book library.Book
}

func readPages(ctx context.Context, v library.View, args arguments) (answer, error) {
	count, err := pageCount.read(args)
	if err != nil {
		return nil, err
	}
	b, err := bookFrom(ctx, v, args)
	if err != nil {
		return nil, err
	}
	start, ok := startPageID.readUpTo(b.Pages, args)
	if !ok {
		return nil, argumentErrorf("start_page_id is required and must be from 1 to %d in book %d; it counts the book's pages and is not the printed number", b.Pages, b.ID)
	}
	pages, next, err := readSome(ctx, v, b, start, b.Pages, count, pageCount)
	return pagesAnswer{Pages: pages, HasMore: next != nil, NextStartPageID: next, Source: sourceOf(b), book: b}, err
}

func readSection(ctx context.Context, v library.View, args arguments) (answer, error) {
	count, err := maxPages.read(args)
	if err != nil {
		return nil, err
	}
	b, err := bookFrom(ctx, v, args)
	if err != nil {
		return nil, err
	}
	title, err := titleFrom(ctx, v, b, titleID, args)
	if err != nil {
		return nil, err
	}
	path, err := v.Path(ctx, b.ID, title)
	if err != nil {
		return nil, err
	}
	pages, next, err := readSome(ctx, v, b, title.FirstPage, title.LastPage, count, maxPages)
	return sectionAnswer{
		Pages: pages, TitleText: shorten(title.Text), StartPageID: title.FirstPage, EndPageID: title.LastPage,
		TotalPages: title.LastPage - title.FirstPage + 1, Truncated: next != nil, NextStartPageID: next,
		ChapterPath: titleTexts(path), Source: sourceOf(b), book: b,
	}, err
}

// readSome reads up to count of the pages from first to last, and returns the id of the first
// that it left out. It stops early if the pages are too long for one answer.
func readSome(ctx context.Context, v library.View, b library.Book, first, last, count int, countParameter numberParameter) (pages []library.Page, next *int, err error) {
	pages, err = v.Pages(ctx, b.ID, first, min(last, first+count-1))
	if err != nil {
		return nil, nil, err
	}
	pages = pages[:countThatFits(pages, budgetFor(count, countParameter))]
	if first+len(pages) <= last {
		next = new(first + len(pages))
	}
	return pages, next, nil
}

func (a pagesAnswer) text() string {
	ending := "This is the end of the book."
	if a.HasMore {
		ending = fmt.Sprintf("The book goes on to page_id %d. %s", a.book.Pages, continuation(a.book, *a.NextStartPageID))
	}
	return pagesText(a.book, bookLine(a.book), a.Pages, ending)
}

func (a sectionAnswer) text() string {
	ending := "This is the end of the section."
	if a.Truncated {
		ending = fmt.Sprintf("These are %d of the section's %d pages; it ends at page_id %d. %s",
			len(a.Pages), a.TotalPages, a.EndPageID, continuation(a.book, *a.NextStartPageID))
	}
	return pagesText(a.book, bookLine(a.book)+"\nSection: "+strings.Join(a.ChapterPath, " > "), a.Pages, ending)
}

func continuation(b library.Book, next int) string {
	return fmt.Sprintf("To continue, call shamela_get_pages_range with book_id %d and start_page_id %d.", b.ID, next)
}

func pagesText(b library.Book, opening string, pages []library.Page, ending string) string {
	lines := []string{opening}
	for _, page := range pages {
		lines = append(lines, "", "["+describePlace(b, page)+"]", page.Body)
		if page.Foot != "" {
			lines = append(lines, "[footnotes]", page.Foot)
		}
	}
	return strings.Join(append(lines, "", ending), "\n")
}
