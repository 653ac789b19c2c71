package server

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

// longestName bounds a heading or a field of a book's header, in characters. Some files
// tag a whole paragraph as a heading, and answers repeat these texts many times.
const longestName = 300

func shorten(name string) string { return arabic.Shorten(name, longestName) }

// source names the book and the edition from which an answer quotes.
type source struct {
	Book          string `json:"book"`
	Author        string `json:"author"`
	Editor        string `json:"editor" jsonschema:"Empty if the file does not say, like publisher and edition."`
	Publisher     string `json:"publisher"`
	Edition       string `json:"edition" jsonschema:"Which edition of that publisher's it is, and its year."`
	PageNumbering string `json:"pageNumbering" jsonschema:"print: the page numbers are those of the edition. automatic: a program made them, so no printed page is given. unchecked: the book was imported by an older version, which may state a page where only a range is known."`
}

func sourceOf(b library.Book) source {
	numbering := "print"
	switch {
	case b.AutoNumbered:
		numbering = "automatic"
	case b.NeedsImport:
		numbering = "unchecked"
	}
	return source{shorten(b.Title), shorten(b.Author), shorten(b.Editor), shorten(b.Publisher), shorten(b.Printing), numbering}
}

// trailingNote matches the brackets at the end of a name, which usually hold the year of death.
var trailingNote = regexp.MustCompile(`\s*[(\[][^()\[\]]*[)\]]$`)

// describeBook gives the title, the author and the edition.
func describeBook(b library.Book) string {
	s := sourceOf(b)
	text := s.Book
	if s.Author != "" {
		text += " — " + s.Author
	}
	if b.Died != nil {
		if note := trailingNote.FindString(s.Author); arabic.Number(note) == *b.Died {
			text = strings.TrimSuffix(text, note)
		}
		text += fmt.Sprintf(" (d. %d AH)", *b.Died)
	}
	if s.Editor != "" {
		s.Editor = "ed. " + s.Editor
	}
	return joinNonEmpty("; ", text, s.Editor, s.Publisher, s.Edition)
}

func bookLine(b library.Book) string { return fmt.Sprintf("%s, book_id %d", describeBook(b), b.ID) }

// citation is a reference that can be quoted as it is. It claims no more than the file does.
func citation(b library.Book, page library.Page, chapter []string, inFootnote bool) string {
	var volume, footnote string
	if page.Part != "" {
		volume = "vol. " + shorten(page.Part)
	}
	if inFootnote {
		footnote = "editor's footnote"
	}
	where := joinNonEmpty(", ", volume, describePages(b, page, "p.", "pp."), footnote)
	return joinNonEmpty("; ", describeBook(b), strings.Join(chapter, " > "), where)
}

// describePlace locates a page in the text of an answer.
func describePlace(b library.Book, page library.Page) string {
	var part string
	if page.Part != "" {
		part = "part " + shorten(page.Part)
	}
	return joinNonEmpty(", ", fmt.Sprintf("page_id %d", page.ID), part, describePages(b, page, "printed page", "printed pages"))
}

// describePages says what is known of the printed page. one and several are the words for "page" and "pages".
func describePages(b library.Book, page library.Page, one, several string) string {
	switch {
	case page.AutoNumber > 0:
		return fmt.Sprintf("no. %d of the digital text (numbered automatically, not the page of the print)", page.AutoNumber)
	case b.AutoNumbered:
		return "page unknown (numbered automatically, not as the print)"
	case page.Printed != nil && b.NeedsImport:
		return fmt.Sprintf("%s %d (unchecked)", one, *page.Printed)
	case page.Printed != nil:
		return fmt.Sprintf("%s %d", one, *page.Printed)
	case page.PrintedRange != nil:
		return fmt.Sprintf("within %s %d–%d (the file does not give the exact page)", several, page.PrintedRange[0], page.PrintedRange[1])
	case page.NotBefore > 0:
		return fmt.Sprintf("page unknown (%d or later)", page.NotBefore)
	}
	return "page unknown"
}

func joinNonEmpty(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

func titleTexts(titles []library.Title) []string {
	texts := make([]string, len(titles))
	for i, title := range titles {
		texts[i] = shorten(title.Text)
	}
	return texts
}
