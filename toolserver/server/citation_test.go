package server

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
	"github.com/caddy-mcpgate/mcpgate/toolserver/book"
	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

// serveBooks serves OpenITI texts in the scope lugha, with ids from 1.
func serveBooks(t *testing.T, texts ...string) harness.Endpoint {
	t.Helper()
	l, err := library.InMemory(t.Context())
	harness.Must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	for i, text := range texts {
		b, err := book.Parse(text)
		harness.Must(t, err)
		_, _, err = l.Put(t.Context(), b, library.Origin{Name: fmt.Sprint(i)}, []string{"lugha"})
		harness.Must(t, err)
	}
	return start(t, l)
}

// call returns a tool's structured result and its text. The whole response must be under 150 KB.
func call[T answer](t *testing.T, server harness.Endpoint, tool, format string, args ...any) (T, string) {
	t.Helper()
	response := server.Send(t, harness.Modern.Call(tool, fmt.Sprintf(format, args...)))
	result := response.Tool(t)
	if result.IsError || len(response.Body) > 150_000 {
		t.Fatalf("%s gave %d bytes: %.200s", tool, len(response.Body), result.Text())
	}
	return harness.Decode[T](t, result.StructuredContent), result.Text()
}

func findOne(t *testing.T, server harness.Endpoint, query string) (passage, string) {
	t.Helper()
	found, text := call[searchAnswer](t, server, "search_library", `{"scope":"lugha","query":%q}`, query)
	if len(found.Passages) != 1 {
		t.Fatalf("%s: %s", query, text)
	}
	return found.Passages[0], text
}

const editionHeader = `######OpenITI#
#META# 020.BookTITLE :: الأدوات
#META# 010.AuthorNAME :: الوراق (ت 400 هـ)
#META# 040.EdEDITOR :: بكر
#META# 043.EdPUBLISHER :: دار القلم
`

func TestACitationClaimsNoMoreThanTheFile(t *testing.T) {
	server := serveBooks(t,
		editionHeader+"#META#Header#End#\n### | باب\n# قلم PageV02P004\n# دواة PageV00P000\n# ورق PageV02P007\n# مسطرة",
		editionHeader+"#META# comments: [الكتاب مرقم آليا]\n#META#Header#End#\n### | باب\n# ممحاة PageV01P003")
	for word, want := range map[string]struct{ numbers, citation string }{
		"قلم":   {`"printed_page":4,`, "vol. 2, p. 4"},
		"دواة":  {`"printed_page_range":[4,7]`, "vol. 2, within pp. 4–7 (the file does not give the exact page)"},
		"مسطرة": {`"printed_page":null`, "vol. 2, page unknown (7 or later)"},
		"ممحاة": {`"printed_page":null`, "vol. 1, no. 3 of the digital text (numbered automatically, not the page of the print)"},
	} {
		p, text := findOne(t, server, word)
		if p.Citation != "الأدوات — الوراق (d. 400 AH); ed. بكر; دار القلم; باب; "+want.citation {
			t.Errorf("%s is cited as %s", word, p.Citation)
		}
		if (p.PrintedPage != nil) != (word == "قلم") || (p.PrintedPageRange != nil) != (word == "دواة") || (p.PageNumbering == "automatic") != (word == "ممحاة") {
			t.Errorf("%s: %+v", word, p)
		}
		harness.WantContains(t, text, p.Citation)
		page := server.Send(t, harness.Modern.Call("shamela_get_pages_range", fmt.Sprintf(`{"book_id":%d,"start_page_id":%d,"count":1}`, p.BookID, p.PageID))).Tool(t)
		harness.WantContains(t, string(page.StructuredContent), want.numbers, `"editor":"بكر","publisher":"دار القلم"`)
	}
}

func TestAPassageNamesTheChapterAtItsPlaceOnThePage(t *testing.T) {
	server := serveBooks(t, booktest.OpenITI("كتاب", `# تمهيد
### | الأدوات
### || الأقلام
# قصب PageV01P001
# براية (1)
### || الأحبار
# عفص (2)
### | الخطوط
# نسخ PageV01P002
#####ENDNOTES#
# (1) سكين
# (2) ثمر
# (3) زيادة PageV01P002`))
	for word, want := range map[string][]string{
		"تمهيد": {}, "قصب": {"الأدوات", "الأقلام"}, "براية": {"الأدوات", "الأقلام"}, "عفص": {"الأدوات", "الأحبار"},
		"الخطوط": {"الخطوط"}, "نسخ": {"الخطوط"},
		// A footnote belongs to the chapter in which its mark stands. The third has no mark.
		"سكين": {"الأدوات", "الأقلام"}, "ثمر": {"الأدوات", "الأحبار"}, "زيادة": {},
	} {
		p, _ := findOne(t, server, word)
		if !slices.Equal(p.ChapterPath, want) || (p.TitleID == nil) != (len(want) == 0) {
			t.Fatalf("%s: %+v, want %q", word, p, want)
		}
		if p.TitleID != nil {
			section, text := call[sectionAnswer](t, server, "shamela_get_book_section", `{"book_id":1,"title_id":%d}`, *p.TitleID)
			if !slices.Equal(section.ChapterPath, want) || !strings.Contains(text, word) {
				t.Errorf("%s leads to %s", word, text)
			}
		}
	}
}
