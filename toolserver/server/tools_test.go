package server

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
	"github.com/caddy-mcpgate/mcpgate/toolserver/book"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

func TestAnswers(t *testing.T) {
	server := start(t, sampleLibrary(t))
	listed := harness.Decode[struct {
		Tools []struct {
			Name         string
			OutputSchema *jsonschema.Schema
			Annotations  struct{ ReadOnlyHint bool }
		}
	}](t, server.Send(t, harness.Modern.Request("tools/list", "")).Result)
	schemas := map[string]*jsonschema.Resolved{}
	for _, tool := range listed.Tools {
		var err error
		if schemas[tool.Name], err = tool.OutputSchema.Resolve(nil); err != nil || !tool.Annotations.ReadOnlyHint {
			t.Fatalf("%+v: %v", tool, err)
		}
	}

	for _, c := range []struct {
		tool, arguments string
		items           int
		fields, text    string
	}{
		{"search_library", searchCall, 2, `"bookId":1,"pageId":2,"part":"1","printedPage":6,"arabic":"قال الوراق لتلميذه: طَلَبُ العِلْمِ`, "book_id 1, page_id 2, part 1, printed page 6"},
		{"search_library", `{"query":"العلم طلب","scope":"lugha","limit":1}`, 1, `"relaxedToTokens":true,"scope":"lugha","booksSearched":2,"totalMatches":2`, "1 of 2"},
		{"search_library", `{"query":"في","scope":"seerah","limit":null}`, 5, `"relaxedToTokens":false`, "exact phrase"},
		{"search_library", `{"query":"حاسوب","scope":"seerah"}`, 0, `"passages":[]`, "No page"},
		{"shamela_get_pages_range", `{"book_id":1,"start_page_id":1}`, 5, `"has_more":true,"next_start_page_id":6`, "start_page_id 6"},
		{"shamela_get_pages_range", `{"book_id":"1","start_page_id":14.0,"count":2e1}`, 20, `"has_more":true,"next_start_page_id":34`, "start_page_id 34"},
		{"shamela_get_pages_range", `{"book_id":1,"start_page_id":15,"count":20}`, 20, `"has_more":false,"next_start_page_id":null`, "end of the book"},
		{"shamela_get_pages_range", `{"book_id":1,"start_page_id":34}`, 1, `"page_id":34,"printed_page":38,"part":"1"`, "end of the book"},
		{"shamela_get_book_section", `{"book_id":1,"title_id":2}`, 13, `"start_page_id":3,"end_page_id":15,"total_pages_in_section":13,"truncated":false,"next_start_page_id":null`, "end of the section"},
		{"shamela_get_book_section", `{"book_id":1,"title_id":2,"max_pages":10}`, 10, `"end_page_id":15,"total_pages_in_section":13,"truncated":true,"next_start_page_id":13`, "start_page_id 13"},
		{"shamela_get_book_section", `{"book_id":1,"title_id":3}`, 4, `"title_text":"فصل في الورق","start_page_id":3,"end_page_id":6`, "فصل في الورق"},
		{"shamela_get_toc", `{"book_id":1}`, 6, `"page_id":3,"parent_id":0,"has_children":true,"children":[]`, "[title_id 2, page_id 3, has subtitles]"},
		{"shamela_get_toc", `{"book_id":1,"depth":5}`, 6, `"has_children":true,"children":[{"title_id":3,`, "\n  - [title_id 3, page_id 3]"},
		{"shamela_get_toc", `{"book_id":1,"parent_id":2}`, 4, `"parent_id":2,"has_children":false`, "فصل في التجليد"},
		{"shamela_get_toc", `{"book_id":1,"parent_id":3}`, 0, `"titles":[]`, "no subtitles"},
	} {
		for _, era := range harness.Eras {
			result := server.Send(t, era.Call(c.tool, c.arguments)).Tool(t)
			got := harness.Decode[struct{ Passages, Pages, Titles []json.RawMessage }](t, result.StructuredContent)
			if n := len(got.Passages) + len(got.Pages) + len(got.Titles); n != c.items {
				t.Errorf("%s: %d items, want %d", c.arguments, n, c.items)
			}
			harness.WantContains(t, string(result.StructuredContent), c.fields)
			harness.WantContains(t, result.Text(), c.text)
			harness.Must(t, schemas[c.tool].Validate(harness.Decode[any](t, result.StructuredContent)))
		}
	}
}

func TestMistakesSayWhatIsValid(t *testing.T) {
	books := sampleLibrary(t)
	for _, headings := range []int{0, maxTitles + 1} {
		b := &book.Book{Title: fmt.Sprint(headings), Pages: []book.Page{{Body: "نص"}}}
		for i := range headings {
			b.Headings = append(b.Headings, book.Heading{Text: "باب", Level: 1 + i%2, Page: 1})
		}
		_, _, err := books.Put(t.Context(), b, library.Origin{Name: b.Title}, nil)
		harness.Must(t, err)
	}
	server := start(t, books)
	const scopes = "scope is required and must be one of: hadith-primary, tafsir-canonical, fiqh-hanafi, fiqh-maliki, fiqh-shafii, " +
		"fiqh-hanbali, fiqh-comparative, aqeedah, hadith-sciences, tafsir, seerah, lugha"
	for tool, cases := range map[string]map[string]string{
		"search_library": {
			``:                              scopes,
			`[]`:                            "must be an object",
			`{"query":"علم"}`:               scopes,
			`{"query":"علم","scope":"all"}`: scopes,
			`{"query":"علم","scope":7}`:     scopes,
			`{"scope":"lugha"}`:             "Arabic letters",
			`{"scope":"lugha","query":" "}`: "Arabic letters",
			`{"scope":"lugha","query":"knowledge ١٢"}`:                         "Arabic letters",
			`{"scope":"lugha","query":"` + strings.Repeat("علم ", 65) + `"}`:   "at most 64",
			`{"scope":"lugha","query":"` + strings.Repeat("ع", 100_000) + `"}`: "too long",
			`{"scope":"lugha","query":"علم","limit":11}`:                       "from 1 to 10",
			`{"scope":"lugha","query":"علم","limit":1.5}`:                      "from 1 to 10",
			`{"scope":"lugha","query":"علم","limit":"NaN"}`:                    "from 1 to 10",
		},
		"shamela_get_pages_range": {
			`{"book_id":5,"start_page_id":1}`:            "from 1 to 4",
			`{"book_id":1e99,"start_page_id":1}`:         "from 1 to 4",
			`{"book_id":1}`:                              "from 1 to 34",
			`{"book_id":1,"start_page_id":0}`:            "from 1 to 34",
			`{"book_id":1,"start_page_id":35}`:           "from 1 to 34",
			`{"book_id":1,"start_page_id":1,"count":21}`: "from 1 to 20",
		},
		"shamela_get_book_section": {
			`{"book_id":1,"title_id":0}`:                 "from 1 to 14",
			`{"book_id":1,"title_id":15}`:                "from 1 to 14",
			`{"book_id":3,"title_id":1}`:                 "no headings",
			`{"book_id":1,"title_id":1,"max_pages":101}`: "from 1 to 100",
		},
		"shamela_get_toc": {
			`{}`:                                 "book_id is required",
			`{"book_id":1,"parent_id":-1}`:       "from 0 to 14",
			`{"book_id":1,"depth":6}`:            "from 1 to 5",
			`{"book_id":4,"start_title_id":202}`: "from 0 to 201",
			`{"book_id":4,"query":"؟"}`:          "at least one word",
			`{"book_id":4,"query":7}`:            "must be a string",
		},
	} {
		for arguments, want := range cases {
			result := server.Send(t, harness.Legacy.Call(tool, arguments)).Tool(t)
			if !result.IsError || !strings.Contains(result.Text(), want) {
				t.Errorf("%s %.80s: got %q, want an error with %q", tool, arguments, result.Text(), want)
			}
		}
	}
}
