package tests

import (
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
	"github.com/caddy-mcpgate/mcpgate/toolserver/book"
	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

// importLibrary imports books into a new library, all in the scope lugha.
func importLibrary(t *testing.T, paths ...string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "library.db")
	harness.RunToolserver(t, append([]string{"import", "--library", file, "--scope", "lugha"}, paths...)...).WantSuccess(t)
	return file
}

func copyistBook() string { return harness.Path("toolserver/sample/copyist.mARkdown") }

type librarySearch struct {
	Passages []struct {
		BookID, PageID, TitleID int
		Arabic, Citation        string
	}
	RelaxedToTokens bool
	TotalMatches    int
}

type libraryPages struct {
	Pages     []library.Page
	Next      int `json:"next_start_page_id"`
	Total     int `json:"total_pages_in_section"`
	Truncated bool
}

// libraryReader calls tools with a key or, without one, from a new address each time, so that only the caps bind.
type libraryReader struct {
	at  harness.Endpoint
	era harness.Era
	key string
}

func readLibrary[T any](t *testing.T, r libraryReader, tool, arguments string) T {
	t.Helper()
	call := r.era.Call(tool, arguments).From(harness.NewIP())
	if r.key != "" {
		call = call.Key(r.key)
	}
	result := r.at.Send(t, call).Tool(t)
	if result.IsError {
		t.Fatalf("%s %s: %s", tool, arguments, result.Text())
	}
	return harness.Decode[T](t, result.StructuredContent)
}

func (r libraryReader) search(t *testing.T, query string) librarySearch {
	t.Helper()
	return readLibrary[librarySearch](t, r, "search_library", `{"scope":"lugha","limit":10,"query":`+harness.Quote(query)+`}`)
}

func (r libraryReader) pages(t *testing.T, bookID, start, count int) libraryPages {
	t.Helper()
	return readLibrary[libraryPages](t, r, "shamela_get_pages_range", fmt.Sprintf(`{"book_id":%d,"start_page_id":%d,"count":%d}`, bookID, start, count))
}

func TestToolserverBookIsReadWholeThroughTheExample(t *testing.T) {
	t.Parallel()
	// Each phrase crosses a line in its file.
	phrases := map[string]string{copyistBook(): "طلب العِلْمِ يبدا بسؤال"}
	for _, file := range booktest.Real(t) {
		if strings.Contains(file, "RiyadSalihin") {
			phrases[file] = "إِنَّمَا الاعمال بالنيات"
		}
	}
	for file, phrase := range phrases {
		t.Run(filepath.Base(file), func(t *testing.T) {
			t.Parallel()
			want, err := book.Parse(harness.ReadFile(t, file))
			harness.Must(t, err)
			gate := startExample(t, harness.StartToolserver(t, importLibrary(t, file)).Endpoint)
			for _, era := range harness.Eras {
				keyless := libraryReader{at: gate.Endpoint, era: era}
				keyed := libraryReader{gate.Endpoint, era, gate.CreateKey(t, "--account", "reader-"+string(era)).Secret}
				if found := keyless.search(t, phrase); found.RelaxedToTokens || len(found.Passages) == 0 {
					t.Errorf("%s: the phrase gave %+v", era, found)
				}
				wantWholeBook(t, keyless, 5, want)
				wantWholeBook(t, keyed, 20, want)
				wantSectionCut(t, keyless, 10, want)
				wantSectionCut(t, keyed, 30, want)
			}
		})
	}
}

// wantWholeBook asks for 20 pages at a time and follows next_start_page_id to the end.
func wantWholeBook(t *testing.T, r libraryReader, perCall int, want *book.Book) {
	t.Helper()
	read := 0
	for next := 1; next != 0; {
		got := r.pages(t, 1, next, 20)
		if len(got.Pages) == 0 || len(got.Pages) != min(perCall, len(want.Pages)-read) {
			t.Fatalf("%d pages from page %d of %d, want %d a call", len(got.Pages), next, len(want.Pages), perCall)
		}
		for _, page := range got.Pages {
			if read++; page.ID != read || page.Body != want.Pages[read-1].Body {
				t.Fatalf("page %d is %+v", read, page)
			}
		}
		next = got.Next
	}
	if read != len(want.Pages) {
		t.Errorf("read %d of %d pages", read, len(want.Pages))
	}
}

// wantSectionCut reads the book's longest chapter without max_pages.
func wantSectionCut(t *testing.T, r libraryReader, most int, want *book.Book) {
	t.Helper()
	type title struct {
		ID   int `json:"title_id"`
		Page int `json:"page_id"`
	}
	titles := readLibrary[struct{ Titles []title }](t, r, "shamela_get_toc", `{"book_id":1}`).Titles
	longest, length, end := title{}, 0, len(want.Pages)
	for _, chapter := range slices.Backward(titles) {
		if end-chapter.Page > length {
			longest, length = chapter, end-chapter.Page
		}
		end = chapter.Page
	}
	got := readLibrary[libraryPages](t, r, "shamela_get_book_section", fmt.Sprintf(`{"book_id":1,"title_id":%d}`, longest.ID))
	// Long pages fill an answer before the cap is reached. An answer holds each page twice.
	count, size := len(got.Pages), 0
	for _, page := range got.Pages {
		size += 2 * (len(page.Body) + len(page.Foot))
	}
	rightCount := count == min(most, got.Total) || count < most && size > 100_000
	rightEnd := got.Truncated == (count < got.Total) && (!got.Truncated || got.Next == longest.Page+count)
	if got.Total <= 10 || !rightCount || !rightEnd {
		t.Errorf("%d of the %d pages from %d, then %d; want at most %d", len(got.Pages), got.Total, longest.Page, got.Next, most)
	}
}

func TestToolserverFindsEveryBookHoweverTheQueryIsTyped(t *testing.T) {
	t.Parallel()
	files := booktest.Files(t)
	r := libraryReader{at: harness.StartToolserver(t, importLibrary(t, files...)).Endpoint, era: harness.Modern}
	fourWords := regexp.MustCompile(`(?:^|\s)((?:[ء-ْ]{3,} ){3}[ء-ْ]{3,})(?:[\s.،:]|$)`)
	vowel, letter := regexp.MustCompile(`[ً-ْ]`), regexp.MustCompile(`[ء-ي]`)
	for i, file := range files {
		var phrase string
		for _, page := range r.pages(t, i+1, 1, 20).Pages {
			if words := fourWords.FindStringSubmatch(page.Body); words != nil {
				phrase = words[1]
			}
		}
		found := r.search(t, phrase)
		if found.RelaxedToTokens || found.TotalMatches == 0 {
			t.Fatalf("%q from %s gave %+v", phrase, file, found)
		}
		for _, passage := range found.Passages {
			page := r.pages(t, passage.BookID, passage.PageID, 1).Pages[0]
			if !strings.Contains(page.Body+"\n"+page.Foot, passage.Arabic) || len([]rune(passage.Arabic)) > 1600 {
				t.Errorf("%q is no excerpt of %+v", passage.Arabic, page)
			}
		}
		bare := vowel.ReplaceAllString(phrase, "")
		for _, typed := range []string{
			bare, letter.ReplaceAllString(bare, "${0}\u064E"), `"` + bare + `"`, `"` + bare, bare + "*", "\u200F " + bare + "\r\n",
			strings.NewReplacer("أ", "ا", "إ", "ا", "ة", "ه", "ي", "ی", "ك", "ک", " ", "\u00A0").Replace(bare),
		} {
			if got := r.search(t, typed); !reflect.DeepEqual(got, found) {
				t.Errorf("%q finds %d pages, and %q finds %d", typed, got.TotalMatches, phrase, found.TotalMatches)
			}
		}
		for _, withOperator := range []string{strings.Replace(bare, " ", " OR ", 1), "NEAR(" + bare + ")"} {
			if got := r.search(t, withOperator); got.TotalMatches != 0 {
				t.Errorf("%q finds %d pages", withOperator, got.TotalMatches)
			}
		}
	}
}
