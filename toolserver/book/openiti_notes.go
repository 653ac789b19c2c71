package book

import (
	"regexp"
	"strings"
)

// Some files gather the editor's footnotes at the end, after the word ENDNOTES. The
// notes of a page stand either after "PageV01P041:" or, like any text, before "PageV01P041".

const endnotesWord = "ENDNOTES"

var untaggedNote = regexp.MustCompile(`^(?:ENDNOTES\b|PageV\w+:)`)

// startsUntaggedNote reports whether a line of the endnotes starts a paragraph, though it has no "#".
func startsUntaggedNote(line string) bool {
	return (strings.HasPrefix(line, "E") || strings.HasPrefix(line, "P")) && untaggedNote.MatchString(line)
}

// cutEndnotes separates the endnotes from the text. They run to the next heading, if there is one.
func cutEndnotes(paragraphs []paragraph) (text, endnotes []paragraph) {
	inNotes := false
	for _, p := range paragraphs {
		inNotes = p.startsNotes || inNotes && p.level == 0
		if inNotes {
			endnotes = append(endnotes, p)
		} else {
			text = append(text, p)
		}
	}
	return text, endnotes
}

// printedPage names a printed page. Its page is 0 for notes that name none.
type printedPage struct {
	volume string
	page   int
}

// notes are the footnotes of one page.
type notes struct {
	of   printedPage
	text string
}

func readEndnotes(paragraphs []paragraph) (all []notes) {
	var text textBuilder
	var labelled printedPage // the page named by the last marker that had a colon
	end := func(of printedPage) {
		if len(text.text) > 0 {
			all = append(all, notes{of, string(text.text)})
		}
		text = textBuilder{}
	}
	for _, p := range paragraphs {
		text.endParagraph()
		dropColon := p.startsNotes
		for i, piece := range p.pieces {
			if dropColon {
				piece.text = strings.TrimPrefix(strings.TrimSpace(piece.text), ":")
			}
			text.write(piece.text + piece.breakText)
			dropColon = false
			if piece.mark.kind != pageMarker {
				continue
			}
			page := printedPage{piece.mark.volume, piece.mark.page}
			dropColon = strings.HasPrefix(p.pieces[i+1].text, ":")
			if dropColon {
				end(labelled)
				labelled = page
			} else {
				end(page)
				labelled = printedPage{}
			}
		}
	}
	end(labelled)
	return all
}

// attachNotes makes notes the footnotes of their pages. Notes whose page the text does
// not have become pages without a body, at the end of the book.
func (d *draft) attachNotes(all []notes) {
	if len(all) == 0 {
		return
	}
	// A printed page may be several entries of d.pages, and its footnotes belong to the last.
	lastEntry := map[printedPage]int{}
	for i, page := range d.pages {
		if page.printed > 0 {
			lastEntry[printedPage{page.part, page.printed}] = i
		}
	}
	texts := map[int][]string{}
	for _, n := range all {
		i, found := lastEntry[n.of]
		if !found {
			i = len(d.pages)
			lastEntry[n.of] = i
			d.pages = append(d.pages, draftPage{end: len(d.text), part: n.of.volume, printed: n.of.page})
		}
		texts[i] = append(texts[i], n.text)
	}
	for i, text := range texts {
		d.pages[i].foot = strings.Join(text, "\n")
	}
}
