package book

import (
	"cmp"
	"slices"
	"sort"
)

// This file works out on which printed page each part of an OpenITI text stands.
//
// The format says that the marker PageV01P035 ends page 35, and in most files every
// page has one. Files converted from Shamela's database differ. There a marker ends
// a record of the database, such as one heading or one hadith, and names the page on
// which that record starts. A page that starts inside a record is marked by a break,
// [ص: 36], but one that starts between two records is not marked at all. The records
// of numbered hadith have often lost their page: they end with PageV00P000, or with
// nothing, so that only the markers after headings are left.
//
// So the text is first cut into spans, and a span gets a page only if a marker or a
// break next to it settles that. Every other span lies somewhere between the last page
// known before it and the first known after it, and gets that range.

type markKind int

const (
	noMark        markKind = iota
	pageMarker             // stands after the text that it numbers
	pageBreak              // stands at the start of the page that it names
	possibleBreak          // looks like a pageBreak, but may be a reference: see confirmBreaks
)

// mark is a page number in the text.
type mark struct {
	kind   markKind
	offset int // in the text, in bytes
	volume string
	page   int // 0 for PageV00P000
}

// span is the text from the end of the previous span to end. An empty span with a page
// serves as a bound for its neighbours.
type span struct {
	end       int
	page      int // 0 if unknown
	volume    string
	hasVolume bool  // a marker gave the volume, which is empty for V00
	within    Range // if set, the text touches page but may run over these pages
}

type numbering struct {
	headings []draftHeading
	items    []int // the offsets of the paragraphs that start with a number, ascending
	pageSize int   // the most bytes that one printed page of this book plausibly holds
	// headingsOnly means that most markers follow a heading, so they do not end pages.
	headingsOnly bool
	// itemsOverrun means that the item before a marker may end on a later page: see markersWaitForItems.
	itemsOverrun bool

	spans []span
	start int // where the next span starts
}

// numberPages divides a text of the given length into pages.
func numberPages(marks []mark, headings []draftHeading, items []int, length int) []draftPage {
	n := numbering{headings: headings, items: items, pageSize: pageSize(marks)}
	numbered, afterHeading, breaks := 0, 0, 0
	for _, m := range marks {
		if m.kind == pageBreak {
			breaks++
		}
		if m.kind == pageMarker && m.page > 0 {
			numbered++
			if n.headingEndingAt(m.offset) < m.offset {
				afterHeading++
			}
		}
	}
	n.headingsOnly = 2*afterHeading > numbered
	n.itemsOverrun = !n.headingsOnly && n.markersWaitForItems(marks)

	marks = append(marks, mark{kind: pageMarker, offset: length})
	first := 0
	for i, m := range marks {
		switch {
		case m.kind != pageMarker:
			continue
		case i > first:
			n.addRecordWithBreaks(marks[first:i], m)
		case m.page == 0:
			n.add(span{end: m.offset})
		default:
			var previous mark
			if i > 0 {
				previous = marks[i-1]
			}
			n.addNumberedRecord(previous, m, marks[i+1])
		}
		first = i + 1
	}
	pages := boundSpans(n.spans)
	if hardlyAnyBreaks := numbered >= fewestMarkers && 10*breaks < numbered; n.headingsOnly && hardlyAnyBreaks {
		n.widenLastHeadings(pages)
	}
	return pages
}

// pageSize estimates the longest printed page from the distances between consecutive page numbers.
func pageSize(marks []mark) int {
	const (
		fewestSamples = 10
		fallback      = 2 * longestUnnumbered // an Arabic letter is two bytes
	)
	var sizes []int
	last := map[markKind]mark{}
	for _, m := range marks {
		if m.page == 0 {
			continue
		}
		if previous, found := last[m.kind]; found && m.page == previous.page+1 {
			sizes = append(sizes, m.offset-previous.offset)
		}
		if m.page != last[m.kind].page {
			last[m.kind] = m
		}
	}
	if len(sizes) < fewestSamples {
		return fallback
	}
	slices.Sort(sizes)
	// The few longest may themselves lack a marker, so go by the ninth decile, with a margin.
	return sizes[len(sizes)*9/10] * 5 / 4
}

func (n *numbering) add(s span) {
	n.spans = append(n.spans, s)
	n.start = s.end
}

// addNumberedRecord adds the text that ends with the marker m and has no break.
func (n *numbering) addNumberedRecord(previous, m, next mark) {
	s := span{end: m.offset, page: m.page, volume: m.volume, hasVolume: true}
	follows := previous.page > 0 && previous.volume == m.volume && previous.page <= m.page
	skipsPages := follows && m.page > previous.page+1
	inside := n.headingsWithin(n.start, m.offset)
	lastHeading := n.headingEndingAt(m.offset)
	hasNumberedItem := slices.ContainsFunc(inside, func(h draftHeading) bool { return h.level == numberLevel })

	// If the records before this one have lost their markers, m numbers only the last.
	switch {
	case lastHeading < m.offset && (n.headingsOnly || skipsPages):
		n.add(span{end: max(n.start, lastHeading)})
	case len(inside) > 0 && (n.headingsOnly || skipsPages && hasNumberedItem):
		n.add(span{end: inside[len(inside)-1].start})
	}
	// Pages are also skipped because they are blank or hold only footnotes. But text that
	// is too long for one page must have run over the pages that have no marker.
	if m.offset-n.start > n.pageSize {
		s.within = Range{m.page, m.page}
		if skipsPages || previous.kind == noMark {
			s.within.First = previous.page + 1
		}
		if next.kind == pageMarker && next.volume == m.volume {
			s.within.Last = max(m.page, next.page-1)
		}
	}
	if n.itemsOverrun && next.volume == m.volume && next.page > m.page {
		n.addWithOverrun(s, next.page)
		return
	}
	n.add(s)
}

// addRecordWithBreaks adds the text that ends with the marker m and has the given breaks.
func (n *numbering) addRecordWithBreaks(breaks []mark, m mark) {
	// The marker names either the page on which the record starts, or the one that it ends.
	startPage, endPage := 0, m.page
	if m.page < breaks[0].page {
		startPage, endPage = m.page, 0
	}
	firstSpan := len(n.spans)
	for _, b := range breaks {
		n.addBetween(startPage, b.page-1, b.offset)
		if startPage == 0 {
			n.widenHeadingBefore(b)
		}
		startPage = b.page
	}
	if endPage < startPage {
		endPage = 0
	}
	n.addBetween(startPage, endPage, m.offset)

	// The marker's volume holds at the end of the record that it names. From there
	// boundSpans carries it as far as the page numbers keep ascending.
	if m.page > 0 {
		named := firstSpan
		if m.page >= breaks[0].page {
			named = len(n.spans) - 1
		}
		n.spans[named].page = cmp.Or(n.spans[named].page, m.page)
		n.spans[named].volume, n.spans[named].hasVolume = m.volume, true
	}
}

// widenHeadingBefore gives a range to the text that addBetween has just added, if that is only
// a heading. A print seldom leaves a heading at the foot of a page, so it may well stand on
// the page that the break b starts.
func (n *numbering) widenHeadingBefore(b mark) {
	last := len(n.spans) - 2 // the span after it is an empty bound
	heading := n.headingEndingAt(b.offset)
	if s := &n.spans[last]; s.page > 0 && heading < b.offset && heading <= n.spans[last-1].end+1 {
		s.within = Range{s.page, b.page}
	}
}

// addBetween adds the text up to end, which starts on page first and ends on page last.
// Either may be 0, for unknown. The first and the last span added are empty bounds.
func (n *numbering) addBetween(first, last, end int) {
	if last < first { // a new volume, or a misprinted number
		last = 0
	}
	n.add(span{end: n.start, page: first})
	// A page may start unmarked at any heading, since a record may start there.
	cuts := []int{end}
	if inside := n.headingsWithin(n.start, end); len(inside) > 0 && first != last {
		cuts = slices.Compact([]int{inside[0].start, inside[len(inside)-1].start, end})
	}
	for i, cut := range cuts {
		s := span{end: cut}
		atStart, atEnd := i == 0 && first > 0, cut == end && last > 0
		switch {
		case cut-n.start > n.pageSize, atStart && atEnd:
		case atStart:
			s.page = first
		case atEnd:
			s.page = last
		}
		n.add(s)
	}
	n.add(span{end: end, page: last})
}

// headingsWithin returns the headings that start before end, and after the first word that follows start.
func (n *numbering) headingsWithin(start, end int) []draftHeading {
	return n.headings[n.firstHeadingFrom(min(start+2, end)):n.firstHeadingFrom(end)]
}

func (n *numbering) firstHeadingFrom(offset int) int {
	return sort.Search(len(n.headings), func(i int) bool { return n.headings[i].start >= offset })
}

// headingEndingAt returns the start of the heading that ends at offset, or offset if none does.
func (n *numbering) headingEndingAt(offset int) int {
	if i := n.firstHeadingFrom(offset) - 1; i >= 0 && n.headings[i].end == offset {
		return n.headings[i].start
	}
	return offset
}

// bound is what the spans on one side of a span say of it.
type bound struct {
	page      int // the nearest known page, or 0
	volume    string
	hasVolume bool
}

// pass moves the bound over a span. A volume is forgotten where the page numbers run
// the wrong way, since a new volume may start there. direction is 1 or -1.
func (b bound) pass(s span, direction int) bound {
	switch {
	case s.page == 0:
		return b
	case s.hasVolume || (s.page-b.page)*direction < 0:
		return bound{s.page, s.volume, s.hasVolume}
	}
	return bound{s.page, b.volume, b.hasVolume}
}

// boundSpans gives each span its page or range, and its volume, from the known pages around it.
func boundSpans(spans []span) []draftPage {
	after := make([]bound, len(spans)+1)
	for i, s := range slices.Backward(spans) {
		after[i] = after[i+1].pass(s, -1)
	}
	var pages []draftPage
	var before bound
	start := 0
	for i, s := range spans {
		before = before.pass(s, 1)
		if s.end == start {
			continue
		}
		start = s.end
		page := place(before, after[i])
		if s.within.First < s.within.Last {
			page.printed, page.within = 0, s.within
		}
		page.end = s.end
		pages = append(pages, page)
	}
	return pages
}

// place says where text lies that is neither before from nor after to.
func place(from, to bound) (page draftPage) {
	volumesDiffer := from.hasVolume && to.hasVolume && from.volume != to.volume
	if to.page > 0 && to.page < from.page {
		// The numbers start again somewhere in between, so no one range holds the text.
		if from.volume == to.volume {
			page.part = from.volume
		}
		return page
	}
	if !volumesDiffer {
		page.part = cmp.Or(from.volume, to.volume)
	}
	switch {
	case from.page == to.page:
		page.printed = from.page
	case from.page == 0 && to.page == 1:
		// Text before page 1 may be front matter without a number.
	default:
		page.within = Range{max(from.page, 1), to.page}
	}
	return page
}
