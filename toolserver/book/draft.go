package book

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
)

// Page sizes in characters. Text without page numbers is cut into readable pages.
// A numbered page is cut only when it is too long to serve in one piece.
const (
	readablePage      = 2000
	longestUnnumbered = 3000
	longestNumbered   = 12000
)

func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) || r == '\uFEFF' }

// textBuilder collects text with one space between words and one newline between paragraphs.
type textBuilder struct {
	text []byte
	gap  byte // the separator to write before the next word, or 0
}

func (p *textBuilder) write(text string) {
	for _, r := range text {
		if isBlank(r) {
			if p.gap == 0 {
				p.gap = ' '
			}
			continue
		}
		if p.gap != 0 && len(p.text) > 0 {
			p.text = append(p.text, p.gap)
		}
		p.gap = 0
		p.text = utf8.AppendRune(p.text, r)
	}
}

func (p *textBuilder) endParagraph() { p.gap = '\n' }

// draft is a book being read: its text in one piece, and where in it the pages
// and headings lie. The readers of both formats fill one, so both are cut into pages alike.
type draft struct {
	textBuilder
	pages    []draftPage
	headings []draftHeading
}

type draftPage struct {
	end     int // byte offset in the text
	part    string
	printed int
	within  Range
	foot    string
}

type draftHeading struct {
	start, end int // byte offsets in the text
	level      int
}

// The levels of the headings that lie below every chapter, whatever level the file gives them.
const (
	deepestChapter = 10
	entryLevel     = 11 // a biography or a dictionary's entry
	numberLevel    = 12 // only the number of a hadith or a paragraph
)

// itemNumber matches a heading such as "15 -" or "3/15-". Files converted from Shamela
// give these the same level as the chapters, which would end a chapter at its first hadith.
var itemNumber = regexp.MustCompile(`^\p{Nd}[\p{Nd}/ ]*-$`)

// headingSince makes a heading of the text written since the offset start.
func (d *draft) headingSince(start, level int) {
	if start < len(d.text) && (d.text[start] == ' ' || d.text[start] == '\n') {
		start++
	}
	if start == len(d.text) {
		return
	}
	if itemNumber.Match(d.text[start:]) {
		level = numberLevel
	}
	d.headings = append(d.headings, draftHeading{start, len(d.text), level})
}

// finish cuts the text into the book's pages and places the headings on them.
func (d *draft) finish(b *Book) (*Book, error) {
	text, start, headings := string(d.text), 0, d.headings
	for i, page := range d.pages {
		if i+1 < len(d.pages) && page.continuesIn(d.pages[i+1]) {
			continue
		}
		start = skipGap(text, start, page.end)
		if start == page.end && page.foot == "" {
			continue
		}
		empty := Page{Part: page.part, Printed: page.printed, Range: page.within}
		for _, end := range page.cuts(text[:page.end], start) {
			start = skipGap(text, start, end)
			b.Pages = append(b.Pages, empty)
			// A page that ends where a heading starts has the line break before that heading.
			b.Pages[len(b.Pages)-1].Body = strings.TrimRight(text[start:end], " \n")
			for ; len(headings) > 0 && headings[0].start < end; headings = headings[1:] {
				h := headings[0]
				b.Headings = append(b.Headings, Heading{h.title(text), h.level, len(b.Pages), h.start == start, h.start - start})
			}
			start = end
		}
		// Footnotes that are too long for one page go on in pages without a body.
		footStart := 0
		for i, end := range page.cuts(page.foot, 0) {
			if i > 0 {
				b.Pages = append(b.Pages, empty)
			}
			b.Pages[len(b.Pages)-1].Foot = page.foot[skipGap(page.foot, footStart, end):end]
			footStart = end
		}
	}
	if len(b.Pages) == 0 {
		return nil, errNoText
	}
	return b, nil
}

// title is the heading's text. An entry's line often holds the whole entry, so only
// its first words, which are the name, become the title.
func (h draftHeading) title(text string) string {
	const longestEntryTitle = 80 // characters
	title := oneLine(text[h.start:h.end])
	if h.level == entryLevel {
		return arabic.Shorten(title, longestEntryTitle)
	}
	return title
}

// continuesIn reports whether next is more of the same printed page. Many files
// repeat the page's number after each of its paragraphs.
func (p draftPage) continuesIn(next draftPage) bool {
	return p.printed != 0 && p.printed == next.printed && p.part == next.part && p.foot == ""
}

// cuts returns the ends of the pieces in which text[start:] is served: one, unless it is too long.
func (p draftPage) cuts(text string, start int) []int {
	longest := longestNumbered
	if p.printed == 0 {
		longest = longestUnnumbered
	}
	var ends []int
	for arabic.Advance(text, start, longest) < len(text) {
		longest = longestUnnumbered
		piece := text[start:arabic.Advance(text, start, readablePage)]
		start += lastBreak(piece)
		ends = append(ends, start)
	}
	return append(ends, len(text))
}

// lastBreak prefers a paragraph's end in the second half of piece, then a word's.
func lastBreak(piece string) int {
	if i := strings.LastIndexByte(piece, '\n'); i > len(piece)/2 {
		return i
	}
	if i := strings.LastIndexAny(piece, " \n"); i > 0 {
		return i
	}
	return len(piece)
}

func skipGap(text string, start, end int) int {
	if start < end && (text[start] == ' ' || text[start] == '\n') {
		return start + 1
	}
	return start
}
