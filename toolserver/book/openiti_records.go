package book

import (
	"slices"
	"sort"
	"strings"
)

// A hadith collection converted from Shamela's database is a series of records, each a
// chapter's title or a hadith, and each closed by a page marker. The converter also tagged
// as headings the words that Shamela highlights inside a hadith: the Prophet's words, or a
// label such as [قال الشيخ الألباني]. Taken for chapters, these would end the real chapter,
// and the hadith after them would be cited under the words of the one before.

// fewestRecords is how many records must be alike to show a habit of the file.
const fewestRecords = 10

// dropHighlights removes those false headings from the contents. Their words stay in the text.
func (r *openITIReader) dropHighlights() {
	markers := slices.DeleteFunc(slices.Clone(r.marks), func(m mark) bool { return m.kind != pageMarker })
	if !markersCloseHadith(markers, r.headings) {
		return
	}
	var highlights []draftHeading
	rest, start, previous := r.headings, 0, mark{}
	for _, m := range r.marks {
		if m.kind == pageMarker {
			count := sort.Search(len(rest), func(i int) bool { return rest[i].start >= m.offset })
			if previous.kind == pageBreak && previous.page > m.page {
				m.page = 0 // it names the page on which the record starts, and says nothing of its end
			}
			highlights = append(highlights, r.highlightsIn(rest[:count], start, m)...)
			rest, start = rest[count:], m.offset
		}
		previous = m
	}
	// A label that many hadith have is also one where a lost marker hides the record's end.
	starts, repeats := map[int]bool{}, map[string]int{}
	for _, h := range highlights {
		starts[h.start] = true
		repeats[r.textOf(h)]++
	}
	r.headings = slices.DeleteFunc(r.headings, func(h draftHeading) bool { return starts[h.start] || repeats[r.textOf(h)] >= fewestRecords })
}

// markersCloseHadith reports whether a file is such a series of records. Where markers end
// printed pages instead, few of them stand just before the number of a hadith.
func markersCloseHadith(markers []mark, headings []draftHeading) bool {
	numbers, afterMarker := 0, 0
	for _, h := range headings {
		if h.level != numberLevel {
			continue
		}
		numbers++
		if _, found := slices.BinarySearchFunc(markers, h.start-1, func(m mark, offset int) int { return m.offset - offset }); found {
			afterMarker++
		}
	}
	return afterMarker >= fewestRecords && 2*afterMarker > numbers && 3*afterMarker > len(markers)
}

// highlightsIn picks the false ones from the headings of the record that runs from start to the marker closing.
func (r *openITIReader) highlightsIn(headings []draftHeading, start int, closing mark) (highlights []draftHeading) {
	lastNumber := -1
	for i, h := range headings {
		if h.level == numberLevel {
			lastNumber = i
		}
	}
	for i, h := range headings {
		if h.start <= start+1 { // it is one of the headings that open the record
			start = h.end
			continue
		}
		text := r.textOf(h)
		continuesSentence := strings.HasPrefix(text, ":") || strings.HasPrefix(text, "،")
		// A chapter's title has a record and a page of its own, but the marker of the hadith before it may be lost.
		hasOwnPage := h.end == closing.offset && closing.page > 0
		mayBeTitle := i <= lastNumber || hasOwnPage
		if chapterWord(text) == "" && (continuesSentence || !mayBeTitle) {
			highlights = append(highlights, h)
		}
	}
	return highlights
}

func (d *draft) textOf(h draftHeading) string { return string(d.text[h.start:h.end]) }
