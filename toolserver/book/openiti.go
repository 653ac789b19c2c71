package book

import (
	"bytes"
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
)

const (
	openITIMagic = "######OpenITI#"
	metaPrefix   = "#META#"
	headerEnd    = "#META#Header#End#"
)

// structureTag opens a paragraph: "#", a heading's "### ||", an entry's "### $", or a tag that starts neither.
var structureTag = regexp.MustCompile(`^(?:#+ *(?:\|[A-Z]+\||(\|+)|ENDNOTES#|(\$[A-Z_]+\$|\$+)|@ RAW)? *(?:(?:AUTO|CHECK)\b *)?)+`)

// parseOpenITI reads a book in OpenITI mARkdown. Its title is empty if the header has none.
func parseOpenITI(source string) (*Book, error) {
	header, body, found := strings.Cut(source, headerEnd)
	if !found {
		return nil, errors.New("its header has no " + headerEnd + " line")
	}
	text, endnotes := cutEndnotes(splitParagraphs(body))
	confirmBreaks(text)
	r := openITIReader{chapterLevels: map[string]int{}}
	for _, p := range text {
		r.addParagraph(p)
	}
	r.pages = numberPages(r.marks, r.headings, r.items, len(r.text))
	r.dropHighlights()
	r.attachNotes(readEndnotes(endnotes))
	return r.finish(parseHeader(header))
}

func isLineEnd(r rune) bool { return r == '\n' || r == '\r' }

func parseHeader(header string) *Book {
	labelled, isAuto := fields{}, false
	for line := range strings.FieldsFuncSeq(header, isLineEnd) {
		line, isMeta := strings.CutPrefix(oneLine(line), metaPrefix)
		// authinf is the author's biography, whose words say nothing of this edition.
		if !isMeta || strings.HasPrefix(line, " authinf") {
			continue
		}
		isAuto = isAuto || autoNumbered.MatchString(line)
		// A whole Shamela card may stand in one line, with ¶ for its line ends.
		for part := range strings.SplitSeq(line, "¶") {
			labelled.add(part)
		}
	}
	return &Book{
		Title: labelled.first(titleLabels...), Author: labelled.first(authorLabels...), Died: labelled.died(),
		Edition: labelled.edition(), AutoNumbered: isAuto,
	}
}

// paragraph is a paragraph or a heading without its markup.
type paragraph struct {
	pieces      []piece // at least one
	level       int     // 0 unless it is a heading
	startsNotes bool    // the editor's endnotes start here
}

// splitParagraphs joins the lines of each paragraph, and parses its tags.
func splitParagraphs(body string) (paragraphs []paragraph) {
	var lines []string
	for line := range strings.FieldsFuncSeq(body, isLineEnd) {
		line = strings.TrimLeftFunc(line, isBlank)
		line, continues := strings.CutPrefix(line, "~~")
		afterHeading := len(lines) > 0 && strings.HasPrefix(lines[0], "###")
		if !continues && (afterHeading || strings.HasPrefix(line, "#") || startsUntaggedNote(line)) {
			paragraphs = append(paragraphs, parseParagraph(strings.Join(lines, " ")))
			lines = lines[:0]
		}
		lines = append(lines, line)
	}
	return append(paragraphs, parseParagraph(strings.Join(lines, " ")))
}

func parseParagraph(text string) (p paragraph) {
	if tag := structureTag.FindStringSubmatch(text); tag != nil {
		text = text[len(tag[0]):]
		p.startsNotes = strings.Contains(tag[0], endnotesWord)
		switch bars, dollars := tag[1], tag[2]; {
		case !strings.Contains(tag[0], "###"):
		case bars != "":
			p.level = min(len(bars), deepestChapter)
		case dollars != "":
			p.level = entryLevel
		}
	}
	p.startsNotes = p.startsNotes || strings.HasPrefix(text, endnotesWord)
	p.pieces = splitAtBreaks(splitAtPageMarkers(text))
	return p
}

type openITIReader struct {
	draft
	marks         []mark
	items         []int          // the offsets of the paragraphs that start with a number
	chapterLevels map[string]int // for each of chapterWords, the level of the last heading that began with it
}

func (r *openITIReader) addParagraph(p paragraph) {
	r.endParagraph()
	start := len(r.text)
	for _, piece := range p.pieces {
		r.write(piece.text)
		switch piece.mark.kind {
		case noMark:
		case possibleBreak:
			r.write(piece.breakText)
		default:
			piece.mark.offset = len(r.text)
			r.marks = append(r.marks, piece.mark)
			r.write(" ")
		}
	}
	written := bytes.TrimLeft(r.text[start:], " \n")
	if first, _ := utf8.DecodeRune(written); unicode.IsDigit(first) && !itemNumber.Match(written) {
		r.items = append(r.items, len(r.text)-len(written))
	}
	if p.level > 0 {
		r.headingSince(start, r.levelOf(string(r.text[start:]), p.level))
	}
}

var chapterWords = []string{"كتاب", "باب", "فصل"}

// chapterWord returns the one of chapterWords with which a heading starts after any number, or "".
func chapterWord(heading string) string {
	const enough = 30 // characters, to reach the first word after a number
	words := arabic.Fold(heading[:arabic.Advance(heading, 0, enough)])
	first := slices.IndexFunc(words, arabic.HasLetter)
	if first < 0 || !slices.Contains(chapterWords, words[first]) {
		return ""
	}
	return words[first]
}

// levelOf corrects the level of a chapter that was tagged as an entry, as a numbered
// chapter often is. It gets the level of the last chapter that began with the same word.
func (r *openITIReader) levelOf(heading string, level int) int {
	word := chapterWord(heading)
	if word == "" {
		return level
	}
	if level == entryLevel {
		return cmp.Or(r.chapterLevels[word], deepestChapter)
	}
	r.chapterLevels[word] = level
	return level
}

func volumeName(volume int) string {
	if volume == 0 {
		return ""
	}
	return strconv.Itoa(volume)
}
