package book

import "slices"

// Some digitisations of hadith collections never divide a numbered item. They put the
// marker of page 35 after the last item that starts on page 35, although that item often
// ends on page 36. The file does not say so, but it shows: in a print, a page of long
// paragraphs seldom ends exactly where an item does, and in these files every page does.

// printedLine is about the length of one line of print, in bytes. A shorter item is not divided by a page's end.
const printedLine = 150

// fewestMarkers is how many markers it takes to show such a habit of a file.
const fewestMarkers = 30

// markersWaitForItems reports whether the file's markers were moved to the ends of numbered items.
func (n *numbering) markersWaitForItems(marks []mark) bool {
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
	return itemsSharePages && samples >= fewestMarkers && atItemEnd*10 >= samples*9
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

// widenLastHeadings is for a file that numbers only its headings and hardly ever marks a page
// that starts inside a hadith. Some such files give a heading the page on which the hadith
// before it starts, and nothing tells them from the others. So the last heading that a page
// is said to have, and the hadith before that heading, may stand on the next page.
func (n *numbering) widenLastHeadings(pages []draftPage) {
	endsWithTitle := func(page draftPage) bool {
		i := n.firstHeadingFrom(page.end) - 1
		return i >= 0 && n.headings[i].end == page.end && n.headings[i].level <= deepestChapter
	}
	for i := 1; i+1 < len(pages); i++ {
		printed, next := pages[i].printed, pages[i+1]
		isLast := next.printed > printed || next.within.Last > printed
		if printed == 0 || !isLast || !endsWithTitle(pages[i]) {
			continue
		}
		pages[i].printed, pages[i].within = 0, Range{printed, printed + 1}
		before := i - 1
		if before > 0 && pages[before].end == pages[before-1].end+1 { // only the line break before the heading
			before--
		}
		if pages[before].printed == printed && !endsWithTitle(pages[before]) {
			for j := before; j < i; j++ {
				pages[j].printed, pages[j].within = 0, pages[i].within
			}
		}
	}
}
