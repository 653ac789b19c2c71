package book

import "slices"

// Some digitisations of hadith collections never divide a numbered item. They put the
// marker of page 35 after the last item that starts on page 35, although that item often
// ends on page 36. The file does not say so, but it shows: in a print, a page of long
// paragraphs seldom ends exactly where an item does, and in these files every page does.

// printedLine is about the length of one line of print, in bytes. A shorter item is not divided by a page's end.
const printedLine = 150

// markersWaitForItems reports whether the file's markers were moved to the ends of numbered items.
func (n *numbering) markersWaitForItems(marks []mark) bool {
	const fewestSamples = 30
	markers, samples, atItemEnd := 0, 0, 0
	for _, m := range marks {
		if m.kind == pageBreak {
			return false // the file does mark the pages that start inside an item
		}
		markers++
		if _, found := n.longItemBefore(m.offset); !found || m.page == 0 {
			continue
		}
		samples++
		_, itemFollows := slices.BinarySearch(n.items, m.offset+1)
		next := n.firstHeadingFrom(m.offset)
		if itemFollows || next < len(n.headings) && n.headings[next].start == m.offset+1 {
			atItemEnd++
		}
	}
	// A print that gives each item a page of its own really does end its pages with items.
	itemsSharePages := 2*len(n.items) > 3*markers
	return itemsSharePages && samples >= fewestSamples && atItemEnd*10 >= samples*9
}

// longItemBefore returns the start of the last item before end, if it is longer than a line.
func (n *numbering) longItemBefore(end int) (start int, found bool) {
	i, _ := slices.BinarySearch(n.items, end)
	if i == 0 {
		return 0, false
	}
	return n.items[i-1], end-n.items[i-1] > printedLine
}

// addWithOverrun adds the span s, whose last item may run on as far as the page lastPage.
func (n *numbering) addWithOverrun(s span, lastPage int) {
	start, found := n.longItemBefore(s.end)
	switch {
	case !found || start < n.start:
	case s.within.First < s.within.Last:
		s.within.Last = max(s.within.Last, lastPage)
	default:
		head := s
		head.end = start
		n.add(head)
		s.within = Range{s.page, lastPage}
	}
	n.add(s)
}
