// Package book reads OpenITI mARkdown files and Shamela HTML exports. A book is
// either read whole or refused with the reason. Its pages hold every word of the text
// and none of the markup, and no page is empty. Line endings and a BOM make no difference.
package book

import (
	"errors"
	"strings"
)

// Book is one book, with all its volumes.
type Book struct {
	Title   string
	Author  string
	Died    int // the author's year of death (AH), or 0
	Edition Edition
	// AutoNumbered means that the source says its page numbers were made by a program.
	// The numbers in Pages are then not those of any print.
	AutoNumbered bool
	Pages        []Page
	Headings     []Heading
}

// Edition describes the print that was digitised, in the source's words. Any field may be empty.
type Edition struct {
	Editor    string
	Publisher string // with the place, if the source gives one
	Printing  string // which edition it is, and its year
}

// Page is one unit of a book's text: a printed page where the source marks those, and
// otherwise a piece of readable length. Its id is its place in Book.Pages, from 1.
type Page struct {
	Part    string // the volume, if the source makes it certain
	Printed int    // the number in the printed edition if the source makes it certain, or 0
	Body    string // paragraphs, one a line, headings included
	Foot    string
	Range   Range // where the text lies in the print, if Printed is 0
}

// Range is a run of printed pages, both ends included. Last is 0 if only the lower
// bound is known, as it is after a book's last page number. The zero value says nothing.
type Range struct{ First, Last int }

// Heading is an entry of the table of contents, in the order of the text.
type Heading struct {
	Text   string
	Level  int  // 1 is the highest; levels may be skipped
	Page   int  // the id of the page on which it starts
	AtTop  bool // nothing stands before it on that page
	Offset int  // the byte of that page's Body at which it starts
}

var errNoText = errors.New("it has no text")

// oneLine collapses the white space of a title or a name.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, isBlank), " ")
}
