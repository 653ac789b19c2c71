package library

import (
	"context"
	"regexp"
	"slices"
	"strings"
)

// Chapter returns the titles under which the text at a byte offset of a page's body
// stands, from the outermost. It is empty for text before the book's first heading.
func (v View) Chapter(ctx context.Context, bookID int, page Page, offset int) ([]Title, error) {
	// The + keeps SQLite from reading all the book's titles in order of id, instead of using titles_by_page.
	onPage, err := v.titles(ctx, `book = ? AND first_page = ? ORDER BY +id`, bookID, page.ID)
	if err != nil {
		return nil, err
	}
	locateHeadings(onPage, page.Body)
	started := slices.DeleteFunc(onPage, func(t Title) bool { return t.start.V > offset })
	if len(started) == 0 {
		started, err = v.titles(ctx, `book = ? AND first_page < ? ORDER BY first_page DESC, id DESC LIMIT 1`, bookID, page.ID)
	}
	if len(started) == 0 {
		return nil, err
	}
	return v.Path(ctx, bookID, started[len(started)-1])
}

// Path returns a title's ancestors from the outermost, and then the title.
func (v View) Path(ctx context.Context, bookID int, title Title) ([]Title, error) {
	path := []Title{title}
	for title.Parent != 0 && title.Parent < title.ID { // the second test ends a loop in a damaged file
		var err error
		if title, err = v.Title(ctx, bookID, title.Parent); err != nil {
			return nil, err
		}
		path = append(path, title)
	}
	slices.Reverse(path)
	return path, nil
}

// locateHeadings finds the headings of a page by their text, for a book of format 1,
// which did not store their places.
func locateHeadings(titles []Title, body string) {
	from := 0
	for i, title := range titles {
		if title.start.Valid {
			return
		}
		// Prefer a whole line, because the words of a heading may also occur in the text.
		at := strings.Index("\n"+body[from:]+"\n", "\n"+title.Text+"\n")
		if at < 0 {
			at = strings.Index(body[from:], title.Text)
		}
		if at < 0 { // the heading runs over the end of the page
			at = strings.LastIndexByte(body[from:], '\n') + 1
		}
		titles[i].start.V = from + at
		from = min(len(body), from+at+len(title.Text))
	}
}

// noteMark matches the mark with which a footnote starts, such as (3), [3] or (¬3).
var noteMark = regexp.MustCompile(`(?m)^[(\[«]¬?\p{Nd}+[)\]»]`)

// chapterOfHit returns the chapter of a match. A footnote belongs where its mark stands in
// the body. If that cannot be found, it gets only the titles that hold the whole page.
func (v View) chapterOfHit(ctx context.Context, hit *Hit) ([]Title, error) {
	body := hit.Page.Body
	if !hit.InFoot {
		// The match may start in one section and end in the next. Its first word decides.
		return v.Chapter(ctx, hit.Book.ID, hit.Page, hit.match.Start)
	}
	if body == "" {
		return nil, nil
	}
	if marks := noteMark.FindAllString(hit.Page.Foot[:hit.match.End], -1); len(marks) > 0 {
		if mark := marks[len(marks)-1]; strings.Count(body, mark) == 1 {
			return v.Chapter(ctx, hit.Book.ID, hit.Page, strings.Index(body, mark))
		}
	}
	atTop, err := v.Chapter(ctx, hit.Book.ID, hit.Page, 0)
	if err != nil {
		return nil, err
	}
	atEnd, err := v.Chapter(ctx, hit.Book.ID, hit.Page, len(body))
	shared := 0
	for shared < min(len(atTop), len(atEnd)) && atTop[shared].ID == atEnd[shared].ID {
		shared++
	}
	return atTop[:shared], err
}
