package book

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
)

// inlineTag matches the markup that may stand anywhere in a paragraph.
var inlineTag = regexp.MustCompile(`^(?:` + strings.Join([]string{
	`Page(Beg|End)?V(\d[\dA-Z]*?)P(\d+)[ABab]?`,
	`(ms[A-Z]?\d+|Milestone\d+)`,
	`(</?[a-zA-Z][^<>]{0,200}>)`,
	`PageVW\d+P\d+[AB]?`, // a leaf of one of the manuscripts that an edition compares
	`@[A-Z]+@?\d*`,       // quotations and named entities: @QB@, @QUR@029, @YD676
	`%~%`,
	`\$[A-Z_]+\$`,
	`(?:AUTO|ENDNOTES)\b`,
	`\|(?:EDITOR|APPENDIX|PARATEXT)\|`,
	`!\[[^\[\]]{0,200}\]\([^)\[]{0,200}\)`, // the scan of a page
	`-{2,9}NO PAGE NO-+`,
	`~~`,
	`[%|$^@#]{1,5}(?: |$)`, // what older files have for verse, lines and quotations
	`@`,
}, "|") + `)`)

// tagStarts holds the first bytes of inlineTag, which is too slow to try at every byte.
const tagStarts = "PmM<@%$AE|!-~^#"

// The groups of inlineTag.
const edgeGroup, volumeGroup, pageGroup, milestoneGroup, htmlGroup = 1, 2, 3, 4, 5

// piece is text without markup, up to a page number or the paragraph's end.
type piece struct {
	text      string
	mark      mark   // the page number after the text, if there is one
	breakText string // that number as the file has it, for a possibleBreak
}

// splitAtPageMarkers returns at least one piece.
func splitAtPageMarkers(paragraph string) []piece {
	var pieces []piece
	var text []byte
	for rest := paragraph; ; {
		i := strings.IndexAny(rest, tagStarts)
		if i < 0 {
			return append(pieces, piece{text: string(text) + rest})
		}
		text, rest = append(text, rest[:i]...), rest[i:]
		tag := inlineTag.FindStringSubmatch(rest)
		if tag == nil || isText(paragraph[:len(paragraph)-len(rest)], tag[0]) {
			text, rest = append(text, rest[0]), rest[1:]
			continue
		}
		rest = rest[len(tag[0]):]
		next, _ := utf8.DecodeRuneInString(rest)
		switch {
		case tag[pageGroup] != "":
			m := mark{kind: pageMarker, volume: strings.TrimLeft(tag[volumeGroup], "0"), page: arabic.Number(tag[pageGroup])}
			if tag[edgeGroup] == "Beg" {
				m.kind = pageBreak
			}
			pieces = append(pieces, piece{text: string(text), mark: m})
			text = text[:0]
		case tag[milestoneGroup] != "" && unicode.IsPunct(next):
			// The milestone was inserted, with a space, between a word and its punctuation.
			if n := len(text); n > 0 && text[n-1] == ' ' {
				text = text[:n-1]
			}
		case tag[htmlGroup] != "" && !strings.HasPrefix(tag[0], "<br"):
			// A span may start within a word.
		default:
			text = append(text, ' ')
		}
	}
}

// isText reports whether what looks like a tag ends a Latin word, or is the sign in "5%" or in a mail address.
func isText(before, tag string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	switch tag[0] {
	case 'm', 'A', 'E':
		return unicode.Is(unicode.Latin, last)
	case '@':
		return tag == "@" && (unicode.Is(unicode.Latin, last) || unicode.IsDigit(last))
	case '%':
		return tag != "%~%" && unicode.IsDigit(last)
	}
	return false
}
