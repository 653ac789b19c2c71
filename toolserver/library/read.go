package library

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/toolserver/book"
)

// ErrNotFound means that the library has no such book or title.
var ErrNotFound = errors.New("not found")

var errPagesMissing = errors.New("pages are missing from the library's file")

// Book describes a stored book. Its pages and its titles are numbered from 1.
type Book struct {
	ID     int      `json:"id"`
	Title  string   `json:"title"`
	Author string   `json:"author"`
	Died   *int     `json:"authorDied"`
	Pages  int      `json:"pages"`
	Titles int      `json:"titles"`
	Scopes []string `json:"scopes"`
	Name   string   `json:"name"`

	Editor       string `json:"editor"`
	Publisher    string `json:"publisher"`
	Printing     string `json:"edition"`
	AutoNumbered bool   `json:"autoNumbered"` // a program made its page numbers
	NeedsImport  bool   `json:"needsImport"`  // it was imported in an older format, and would gain from a new import
}

// Page is a stored page.
type Page struct {
	ID      int    `json:"page_id" jsonschema:"The page's place in the book, from 1. Not the printed number."`
	Printed *int   `json:"printed_page" jsonschema:"The number to cite, or null if the file does not make it certain."`
	Part    string `json:"part" jsonschema:"The volume, or empty."`
	Body    string `json:"body"`
	Foot    string `json:"foot" jsonschema:"The editor's footnotes, or empty."`

	PrintedRange *[2]int `json:"printed_page_range" jsonschema:"If printed_page is null, the first and the last page on which this text may stand, or null if that is unknown too."`
	NotBefore    int     `json:"-"` // the first page on which the text may stand, if no last one is known
	AutoNumber   int     `json:"-"` // the number that a program gave the page, in a book that is AutoNumbered
}

// Title is a heading and the section that it opens. The zero id is the whole book.
type Title struct {
	ID, Parent          int
	Text                string
	FirstPage, LastPage int

	depth, lastDescendant int
	start                 sql.Null[int] // the heading's byte offset in its page
}

// HasChildren reports whether there are titles under this one.
func (t Title) HasChildren() bool { return t.lastDescendant > t.ID }

// Root is the parent of the book's top titles.
func (b Book) Root() Title { return Title{lastDescendant: b.Titles} }

// Books lists up to limit books in order of id, after the given one.
func (v View) Books(ctx context.Context, afterID, limit int) ([]Book, error) {
	return queryRows(ctx, v, func(b *Book) []any {
		return []any{&b.ID, &b.Title, &b.Author, &b.Died, &b.Pages, &b.Titles, &b.Name, (*spaceList)(&b.Scopes),
			&b.Editor, &b.Publisher, &b.Printing, &b.AutoNumbered, &b.NeedsImport}
	}, `SELECT id, title, author, died, pages, titles, name, (SELECT group_concat(scope, ' ') FROM scopes WHERE book = id),
		`+v.columns(`editor, publisher, printing, auto_numbered, format = 1`, `'', '', '', FALSE, TRUE`)+`
		FROM books WHERE id > ? ORDER BY id LIMIT ?`, afterID, limit)
}

// spaceList scans a column of names with spaces between them.
type spaceList []string

func (s *spaceList) Scan(column any) error {
	text, _ := column.(string) // NULL is the empty list
	*s = strings.Fields(text)
	return nil
}

// Book finds a book, or gives ErrNotFound.
func (v View) Book(ctx context.Context, id int) (Book, error) {
	books, err := v.Books(ctx, id-1, 1)
	if err != nil {
		return Book{}, err
	}
	if len(books) == 0 || books[0].ID != id {
		return Book{}, ErrNotFound
	}
	return books[0], nil
}

// LastBookID is the highest id of a book, or 0. Only removed books leave gaps in the ids.
func (v View) LastBookID(ctx context.Context) (id int, err error) {
	err = v.tx.QueryRowContext(ctx, `SELECT coalesce(max(id), 0) FROM books`).Scan(&id)
	return id, err
}

// pageRow is a page as it is stored.
type pageRow struct {
	Page
	bookID       int
	within       book.Range
	autoNumbered bool
}

// readPages reads the pages that an SQL clause selects, which must be want in number.
func (v View) readPages(ctx context.Context, want int, from string, args ...any) ([]pageRow, error) {
	added := v.columns(`range_first, range_last, (SELECT auto_numbered FROM books WHERE books.id = pages.key >> 32)`, `0, 0, FALSE`)
	rows, err := queryRows(ctx, v, func(r *pageRow) []any {
		return []any{&r.bookID, &r.ID, &r.Printed, &r.Part, &r.Body, &r.Foot, &r.within.First, &r.within.Last, &r.autoNumbered}
	}, `SELECT pages.key >> 32, pages.key & 0xFFFFFFFF, printed, part, body, foot, `+added+` FROM `+from, args...)
	if err == nil && len(rows) != want {
		return nil, errPagesMissing
	}
	return rows, err
}

// page presents only the numbers of a print as printed pages.
func (r pageRow) page() Page {
	p := r.Page
	switch {
	case r.autoNumbered && p.Printed != nil:
		p.AutoNumber, p.Printed = *p.Printed, nil
	case r.autoNumbered:
	case r.within.Last > 0:
		p.PrintedRange = &[2]int{r.within.First, r.within.Last}
	default:
		p.NotBefore = r.within.First
	}
	return p
}

// Pages reads the pages from first to last, which the book must have.
func (v View) Pages(ctx context.Context, bookID, first, last int) ([]Page, error) {
	rows, err := v.readPages(ctx, last-first+1, `pages WHERE key BETWEEN ? AND ? ORDER BY key`, pageKey(bookID, first), pageKey(bookID, last))
	pages := make([]Page, len(rows))
	for i, row := range rows {
		pages[i] = row.page()
	}
	return pages, err
}

// Title finds a title, or gives ErrNotFound.
func (v View) Title(ctx context.Context, bookID, id int) (Title, error) {
	titles, err := v.titles(ctx, `book = ? AND id = ?`, bookID, id)
	if err != nil {
		return Title{}, err
	}
	if len(titles) == 0 {
		return Title{}, ErrNotFound
	}
	return titles[0], nil
}

// Descendants lists the titles up to depth levels under parent, in the order of the text.
func (v View) Descendants(ctx context.Context, bookID int, parent Title, depth int) ([]Title, error) {
	return v.titles(ctx, `book = ? AND id > ? AND id <= ? AND depth <= ? ORDER BY id`, bookID, parent.ID, parent.lastDescendant, parent.depth+depth)
}

func (v View) titles(ctx context.Context, condition string, args ...any) ([]Title, error) {
	return queryRows(ctx, v, func(t *Title) []any {
		return []any{&t.ID, &t.Parent, &t.Text, &t.FirstPage, &t.LastPage, &t.depth, &t.lastDescendant, &t.start}
	}, `SELECT id, parent, text, first_page, last_page, depth, last_descendant, `+v.columns(`start`, `NULL`)+` FROM titles WHERE `+condition, args...)
}
