package book

import (
	"regexp"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
)

// Shamela writes [ص: 72] where page 72 starts in the middle of a text. The same
// characters also cite verse 72 of the sura Sad, or refer the reader to page 72.
// This file tells these uses apart.

var breakPattern = regexp.MustCompile(`\[ *ص *: *(\p{Nd}+) *\]`)

const (
	versesInSad = 88
	// nearby is how many pages may lie between a break and the page number before or after it.
	nearby = 15
	// fewestInlineBreaks is how many breaks within paragraphs show that a file has its breaks there.
	fewestInlineBreaks = 5
)

// splitAtBreaks splits pieces further, with a possibleBreak at each [ص: N].
func splitAtBreaks(pieces []piece) (split []piece) {
	for _, p := range pieces {
		start := 0
		for _, at := range breakPattern.FindAllStringSubmatchIndex(p.text, -1) {
			m := mark{kind: possibleBreak, page: arabic.Number(p.text[at[2]:at[3]])}
			split = append(split, piece{p.text[start:at[0]], m, p.text[at[0]:at[1]]})
			start = at[1]
		}
		p.text = p.text[start:]
		split = append(split, p)
	}
	return split
}

// candidate is a page number in the text, which may still turn out to be something else.
type candidate struct {
	*mark
	inline bool // it has text beside it in its paragraph
}

// confirmBreaks turns each possibleBreak that starts a page into a pageBreak. The rest stay text.
func confirmBreaks(paragraphs []paragraph) {
	all := findCandidates(paragraphs)
	inline, ascending, previous := 0, 0, 0
	for _, c := range all {
		if c.inline {
			inline++
			if c.page > previous {
				ascending++
			}
			previous = c.page
		}
	}
	// References point anywhere, so about half of them ascend. Breaks ascend except at a new volume.
	hasInlineBreaks := inline >= fewestInlineBreaks && ascending*10 >= inline*9
	numbers := all[:0]
	for _, c := range all {
		if !c.inline || hasInlineBreaks {
			numbers = append(numbers, c)
		}
	}
	isNear := func(earlier, later int) bool {
		if earlier < 0 || later >= len(numbers) {
			return false
		}
		distance := numbers[later].page - numbers[earlier].page
		return 0 <= distance && distance <= nearby
	}
	for i, c := range numbers {
		cannotBeVerse := !c.inline && c.page > versesInSad
		if c.kind == possibleBreak && (cannotBeVerse || isNear(i-1, i) || isNear(i, i+1)) {
			c.kind = pageBreak
		}
	}
}

// findCandidates lists the page numbers in order. It confirms the breaks that are
// tagged as headings, and leaves out the numbers that follow a verse of the Qur'an.
func findCandidates(paragraphs []paragraph) (all []candidate) {
	lastText := ""
	for _, p := range paragraphs {
		for i := range p.pieces {
			m := &p.pieces[i].mark
			before := strings.TrimSpace(p.pieces[i].text)
			if before != "" {
				lastText = before
			}
			if m.page == 0 {
				continue
			}
			// A piece that ends in a mark is never a paragraph's last.
			alone := i == 0 && before == "" && strings.TrimSpace(p.pieces[1].text) == ""
			afterVerse := m.page <= versesInSad && (strings.HasSuffix(lastText, "}") || strings.HasSuffix(lastText, "﴾"))
			if m.kind == possibleBreak && alone && p.level > 0 {
				m.kind = pageBreak
			}
			if m.kind != possibleBreak || !afterVerse {
				all = append(all, candidate{m, m.kind == possibleBreak && !alone})
			}
		}
	}
	return all
}
