package book

import (
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
)

// checkInvariants checks the properties that the library relies on in every book.
func checkInvariants(t *testing.T, b *Book) {
	t.Helper()
	for i, page := range b.Pages {
		if page.Body+page.Foot == "" || page.Printed < 0 || utf8.RuneCountInString(page.Body) > longestNumbered {
			t.Fatalf("page %d is %+v", i+1, page)
		}
		hasBoth := page.Printed > 0 && page.Range != Range{}
		if hasBoth || page.Range.Last > 0 && page.Range.First >= page.Range.Last {
			t.Fatalf("page %d has the number %d and the range %v", i+1, page.Printed, page.Range)
		}
		for _, text := range []string{page.Body, page.Foot, page.Part} {
			if !utf8.ValidString(text) || text != strings.TrimFunc(text, isBlank) {
				t.Fatalf("page %d has %q", i+1, text)
			}
		}
	}
	previous := 0
	for _, h := range b.Headings {
		if h.Text == "" || h.Level < 1 || h.Page < max(1, previous) || h.Page > len(b.Pages) || h.AtTop && h.Page == previous {
			t.Fatalf("%+v follows a heading on page %d of %d", h, previous, len(b.Pages))
		}
		first, _ := utf8.DecodeRuneInString(h.Text)
		if !strings.HasPrefix(b.Pages[h.Page-1].Body[h.Offset:], string(first)) || h.AtTop != (h.Offset == 0) {
			t.Fatalf("%+v is not on its page, %q", h, b.Pages[h.Page-1].Body)
		}
		previous = h.Page
	}
}

// fuzzParse reads text as it is and as Windows would save it. It returns nil for no book.
func fuzzParse(t *testing.T, text string) *Book {
	t.Helper()
	if !utf8.ValidString(text) {
		return nil // refused before it is parsed
	}
	b, err := Parse(text)
	saved, _ := Parse("\uFEFF" + strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\n", "\r\n"))
	if !reflect.DeepEqual(b, saved) {
		t.Fatalf("with a BOM and CRLF it is %+v, not %+v", saved, b)
	}
	if err == nil {
		checkInvariants(t, b)
	}
	return b
}

// sentinel is a letter that is in no markup of either format.
const sentinel = "ظ"

func countSentinels(b *Book) (n int) {
	for i := 0; b != nil && i < len(b.Pages); i++ {
		n += strings.Count(b.Pages[i].Body+b.Pages[i].Foot, sentinel)
	}
	return n
}

func FuzzOpenITI(f *testing.F) {
	for _, c := range openITIBodies {
		f.Add("#META# bk: كتاب\n#META# ad: 3", c.body+" "+sentinel)
	}
	f.Fuzz(func(t *testing.T, header, body string) {
		fuzzParse(t, openITIMagic+"\n"+header+"\n"+headerEnd+"\n"+body)
		got := countSentinels(fuzzParse(t, booktest.OpenITI("كتاب", body)))
		// Only a tag's attributes and an image's link may hide letters.
		if utf8.ValidString(body) && !strings.ContainsAny(body, "<!") && got != strings.Count(body, sentinel) {
			t.Fatalf("%d of %d letters are left", got, strings.Count(body, sentinel))
		}
	})
}

func FuzzShamela(f *testing.F) {
	f.Add(shamelaSample)
	f.Add("<span class=title>ظ<span data-type=title>ب</span></p><div class=footnote>ظ</div></div><div class=PageText>&#8204;")
	f.Fuzz(func(t *testing.T, text string) {
		fuzzParse(t, text)
		got := countSentinels(fuzzParse(t, export("كتاب", "", "١|"+sentinel+text)))
		if utf8.ValidString(text) && !strings.ContainsAny(text, "<&") && got != 1+strings.Count(text, sentinel) {
			t.Fatalf("%d of %d letters are left", got, 1+strings.Count(text, sentinel))
		}
	})
}
