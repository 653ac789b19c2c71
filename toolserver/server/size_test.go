package server

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
)

func TestALongTableOfContentsComesInPartsAndCanBeFiltered(t *testing.T) {
	const titles = 450
	var body strings.Builder
	for i := range titles {
		fmt.Fprintf(&body, "### | باب %d\n# نص\n", i+1)
	}
	server := serveBooks(t, booktest.OpenITI("كتاب", body.String()+"### || فصل في الورق والأقلام"))
	listed := 0
	for next := new(0); next != nil; {
		toc, _ := call[tocAnswer](t, server, "shamela_get_toc", `{"book_id":1,"start_title_id":%d}`, *next)
		if len(toc.Titles) != min(200, titles-listed) || toc.Titles[0].ID != listed+1 || toc.Total != titles {
			t.Fatalf("after %d titles came %d of %d", listed, len(toc.Titles), toc.Total)
		}
		listed, next = listed+len(toc.Titles), toc.NextStartTitleID
	}
	if listed != titles {
		t.Errorf("listed %d titles", listed)
	}
	toc, text := call[tocAnswer](t, server, "shamela_get_toc", `{"book_id":1,"query":"اقلام ورق"}`)
	if len(toc.Titles) != 1 || toc.Titles[0].ParentID != titles || toc.HasMore {
		t.Errorf("the filter gave %s", text)
	}
}

// The function call checks the size of each answer.
func TestDefaultAnswersStaySmallInABookOfLongPagesAndHeadings(t *testing.T) {
	words := func(n int) string { return strings.Repeat("كلمة ", n) }
	var body strings.Builder
	for level := range 10 {
		fmt.Fprintf(&body, "### %s %s\n", strings.Repeat("|", level+1), words(100))
	}
	for page := range 12 {
		fmt.Fprintf(&body, "# قلم %s PageV01P%03d\n", words(2200), page+1)
	}
	body.WriteString(strings.Repeat("### | "+words(100)+"\n", 200))
	header := "######OpenITI#\n"
	for _, label := range []string{"Title", "Author", "Editor", "Publisher", "Edition"} {
		header += "#META# " + label + ": " + words(1000) + "\n"
	}
	server := serveBooks(t, header+"#META#Header#End#\n"+body.String())

	if found, _ := call[searchAnswer](t, server, "search_library", `{"scope":"lugha","query":"قلم"}`); len(found.Passages) == 0 {
		t.Error("nothing was found")
	}
	if toc, _ := call[tocAnswer](t, server, "shamela_get_toc", `{"book_id":1}`); !toc.HasMore {
		t.Error("the table of contents has no way on")
	}
	section, _ := call[sectionAnswer](t, server, "shamela_get_book_section", `{"book_id":1,"title_id":10}`)
	if !section.Truncated || *section.NextStartPageID != section.StartPageID+len(section.Pages) {
		t.Fatalf("the section has %d pages and no way on", len(section.Pages))
	}
	pages, _ := call[pagesAnswer](t, server, "shamela_get_pages_range", `{"book_id":1,"start_page_id":%d}`, *section.NextStartPageID)
	if !pages.HasMore || *pages.NextStartPageID != *section.NextStartPageID+len(pages.Pages) {
		t.Errorf("the range has %d pages and no way on", len(pages.Pages))
	}
}
