package book

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
)

var (
	errNoPages  = errors.New("it has no div.PageText, so it is not a Shamela export")
	errCutShort = errors.New("it ends in the middle of a page")
)

// lineTags end a paragraph, whether they open or close: exports use a lone </p> for that.
var lineTags = []atom.Atom{atom.P, atom.Br, atom.Hr, atom.Div, atom.Tr, atom.Li, atom.Table}

// role says to which part of a page the text inside an element belongs.
type role int

const (
	inBody role = iota
	inFoot
	inRunningHead
	inPartName
	inPageNumber
	inDocumentTitle
	ignored
)

// element is an open element that matters to the reading of a page.
type element struct {
	tag          atom.Atom
	role         role
	isHeading    bool
	headingStart int
}

// shamelaReader reads the volumes of one export in turn. It works on tokens, since
// an HTML parser would repair the exports' stray tags by moving text to other places.
type shamelaReader struct {
	draft
	card card

	// Of the volume being read:
	defaultPart   string
	documentTitle string
	pagesSeen     int

	// Of the page being read:
	open       []element // empty between pages
	start      int
	numbered   bool
	foot       textBuilder
	partName   string
	pageNumber string
	cardName   string
}

// readVolume adds one file. Its pages get defaultPart if their running heads name no volume.
func (r *shamelaReader) readVolume(source, defaultPart string) error {
	r.defaultPart, r.documentTitle, r.pagesSeen = defaultPart, "", 0
	tokens := html.NewTokenizer(strings.NewReader(source))
	outside := ignored
	for {
		kind := tokens.Next()
		token := tokens.Token()
		switch kind {
		case html.ErrorToken: // the input is a string, so the only possible error is its end
			if len(r.open) > 0 {
				return errCutShort
			}
			if r.pagesSeen == 0 {
				return errNoPages
			}
			return nil
		case html.StartTagToken, html.SelfClosingTagToken:
			if token.DataAtom == atom.Title {
				outside = inDocumentTitle
			}
			r.startTag(token)
		case html.EndTagToken:
			outside = ignored
			r.endTag(token.DataAtom)
		case html.TextToken:
			r.addText(token.Data, outside)
		}
	}
}

func (r *shamelaReader) startTag(token html.Token) {
	if token.DataAtom == atom.Div && hasAttribute(token, "class", "PageText") {
		r.closeFrom(0)
		r.open = append(r.open, element{tag: atom.Div})
		r.start = len(r.text)
		r.endParagraph()
		return
	}
	if len(r.open) == 0 {
		return
	}
	r.separate(token.DataAtom)
	if token.Type == html.SelfClosingTagToken {
		return
	}
	e := element{tag: token.DataAtom, role: r.open[len(r.open)-1].role}
	switch {
	case e.tag == atom.Script || e.tag == atom.Style:
		e.role = ignored
	case e.tag != atom.Div && e.tag != atom.Span:
		return
	case hasAttribute(token, "class", "PageHead"):
		e.role = inRunningHead
	case hasAttribute(token, "class", "PartName"):
		e.role = inPartName
	case hasAttribute(token, "class", "PageNumber"):
		e.role, r.numbered = inPageNumber, true
	case hasAttribute(token, "class", "footnote") && (e.tag == atom.Div || r.onCard()):
		e.role = inFoot
	case hasAttribute(token, "class", "title") || hasAttribute(token, "data-type", "title"):
		e.isHeading = e.role == inBody && !slices.ContainsFunc(r.open, func(e element) bool { return e.isHeading })
		e.headingStart = len(r.text)
	}
	const deepest = 64 // bounds the work on a hostile file; real exports nest three deep
	if len(r.open) < deepest {
		r.open = append(r.open, e)
	}
}

func (r *shamelaReader) endTag(tag atom.Atom) {
	if len(r.open) == 0 {
		return
	}
	r.separate(tag)
	if tag == atom.Body || tag == atom.Html {
		r.closeFrom(0)
	}
	for i, e := range slices.Backward(r.open) {
		if e.tag == tag {
			r.closeFrom(i)
			return
		}
	}
}

// separate writes the break that a tag stands for.
func (r *shamelaReader) separate(tag atom.Atom) {
	to := &r.textBuilder
	if r.open[len(r.open)-1].role == inFoot {
		to = &r.foot
	}
	if slices.Contains(lineTags, tag) {
		to.endParagraph()
	} else if tag == atom.Td || tag == atom.Th {
		to.write(" ")
	}
}

func (r *shamelaReader) addText(text string, outside role) {
	role := outside
	if len(r.open) > 0 {
		role = r.open[len(r.open)-1].role
	}
	const headingMark = "\u200C" // exports put one on each side of a heading's tag
	text = strings.Trim(text, headingMark)
	switch role {
	case inBody:
		r.write(text)
	case inFoot:
		r.foot.write(text)
	case inPartName:
		r.partName += text
	case inPageNumber:
		r.pageNumber += text
	case inDocumentTitle:
		r.documentTitle += text
	}
}

// closeFrom closes the open elements from the given depth inwards. Depth 0 is the page.
func (r *shamelaReader) closeFrom(depth int) {
	for ; len(r.open) > depth; r.open = r.open[:len(r.open)-1] {
		switch e := r.open[len(r.open)-1]; {
		case len(r.open) == 1:
			r.closePage()
		case e.isHeading && r.onCard():
			r.cardName = cmp.Or(r.cardName, oneLine(string(r.text[e.headingStart:])))
		case e.isHeading:
			r.headingSince(e.headingStart, 1)
		}
	}
}

// onCard reports whether the page being read is the card. A first page that has a
// number is text: that volume has no card.
func (r *shamelaReader) onCard() bool { return r.pagesSeen == 0 && !r.numbered }

func (r *shamelaReader) closePage() {
	if r.onCard() {
		r.card = cmp.Or(r.card, parseCard(r.cardName, string(r.foot.text), string(r.text[r.start:])))
		r.text = r.text[:r.start]
	} else {
		r.pages = append(r.pages, draftPage{
			end: len(r.text), part: cmp.Or(r.volume(), r.defaultPart), printed: arabic.Number(r.pageNumber), foot: string(r.foot.text),
		})
	}
	r.pagesSeen++
	r.numbered, r.foot, r.partName, r.pageNumber, r.cardName = false, textBuilder{}, "", "", ""
}

// volume reads the running head: the book's title, then " - جـ ٢" or " - مقدمة".
func (r *shamelaReader) volume() string {
	head := oneLine(r.partName)
	if _, number, found := strings.Cut(head, volumeWord); found && arabic.Number(number) > 0 {
		return strconv.Itoa(arabic.Number(number))
	}
	if name, found := strings.CutPrefix(head, r.card.title+" - "); found {
		return name
	}
	return ""
}

const volumeWord = "جـ "

// opening describes the first pages, to recognise a copy of a volume. It uses so few
// that they lie within the first headSize bytes of a file.
func (r *shamelaReader) opening() string {
	const enough = 3
	pages := r.pages[:min(len(r.pages), enough)]
	if len(pages) == 0 {
		return ""
	}
	return fmt.Sprint(pages, string(r.text[:pages[len(pages)-1].end]))
}

func (r *shamelaReader) book() (*Book, error) {
	documentTitle, _, _ := strings.Cut(oneLine(r.documentTitle), " - "+volumeWord)
	return r.finish(&Book{
		Title:        cmp.Or(r.card.title, documentTitle),
		Author:       r.card.author,
		Died:         yearInName(r.card.author),
		Edition:      r.card.edition,
		AutoNumbered: r.card.autoNumbered,
	})
}

func hasAttribute(token html.Token, name, word string) bool {
	return slices.ContainsFunc(token.Attr, func(a html.Attribute) bool {
		return a.Key == name && slices.ContainsFunc(strings.Fields(a.Val), func(w string) bool { return strings.EqualFold(w, word) })
	})
}
