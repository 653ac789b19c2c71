package book

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
)

// placeOf says where the page with word lies: "2/6" for page 6 of volume 2, "2/6-9" for a range.
func placeOf(b *Book, word string) string {
	for _, page := range b.Pages {
		switch {
		case !strings.Contains(page.Body, word):
		case page.Printed > 0:
			return fmt.Sprintf("%s/%d", page.Part, page.Printed)
		default:
			return fmt.Sprintf("%s/%d-%d", page.Part, page.Range.First, page.Range.Last)
		}
	}
	return "nowhere"
}

func TestAPageIsStatedOnlyWhereTheFileSettlesIt(t *testing.T) {
	severalPages := strings.Repeat("كلمة ", 1000)
	for _, c := range []struct {
		name   string
		lines  []string
		places map[string]string
	}{
		{"markers only after headings",
			[]string{"### | باب الورق", "PageV01P010", "# قلم", "### | باب الحبر", "PageV01P014", "# دواة", "### | باب الخط", "PageV01P014", "# مسطرة"},
			map[string]string{"الورق": "1/10", "قلم": "1/10-14", "الحبر": "1/14", "دواة": "1/14", "مسطرة": "1/14-0"}},
		{"records that end with a zero marker",
			[]string{"### | باب الورق", "PageV03P020", "### | 1 -", "# قلم", "PageV00P000", "### | باب الحبر", "PageV03P020",
				"### | 2 -", "# دواة", "### | [ص: 21]", "# مسطرة", "PageV00P000", "### | باب الخط", "PageV03P021"},
			map[string]string{"قلم": "3/20", "دواة": "3/20", "مسطرة": "3/21"}},
		{"a zero marker between two pages",
			[]string{"# قلم PageV01P004", "# دواة PageV00P000", "# مسطرة PageV01P007"},
			map[string]string{"قلم": "1/4", "دواة": "1/4-7", "مسطرة": "1/7"}},
		{"a zero marker between two volumes",
			[]string{"# قلم PageV01P300", "# دواة PageV00P000", "# مسطرة PageV02P005"},
			map[string]string{"دواة": "/0-0", "مسطرة": "2/5"}},
		{"breaks that are paragraphs",
			[]string{"# [ص: 31]", "# قلم", "# [ص: 32]", "# دواة", "PageV00P000"},
			map[string]string{"قلم": "/31", "دواة": "/32"}},
		{"a heading just before the first break",
			[]string{"### | باب الورق", "# [ص: 31]", "# قلم", "# [ص: 32]", "# دواة", "PageV00P000"},
			map[string]string{"الورق": "/30-31", "قلم": "/31"}},
		{"text just before the first break",
			[]string{"### | باب الورق", "# حبر", "# [ص: 31]", "# قلم", "# [ص: 32]", "# دواة", "PageV00P000"},
			map[string]string{"الورق": "/30", "حبر": "/30", "قلم": "/31"}},
		{"a number after a verse is not a break",
			[]string{"# قلم PageV01P025", "# {دواة}", "# [ص: 26]", "# مسطرة PageV01P026"},
			map[string]string{"دواة": "1/26", "[ص: 26]": "1/26"}},
		{"a blank page is skipped",
			[]string{"# قلم PageV01P004", "# دواة PageV01P006"},
			map[string]string{"دواة": "1/6"}},
		{"text too long for one page, where markers are missing",
			[]string{"# قلم PageV01P004", "# دواة " + severalPages + " PageV01P008"},
			map[string]string{"قلم": "1/4", "دواة": "1/5-8"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := mustParse(t, booktest.OpenITI("كتاب", strings.Join(c.lines, "\n")))
			checkInvariants(t, b)
			for word, want := range c.places {
				if got := placeOf(b, word); got != want {
					t.Errorf("%s is at %s, want %s", word, got, want)
				}
			}
		})
	}
}

func TestTheLastItemOfAPageGetsARangeIfMarkersNeverDivideAnItem(t *testing.T) {
	words := strings.Repeat("كلمة ", 40)
	for _, c := range []struct{ name, page, first, last string }{
		{"every marker follows an item", "# 1 first%[1]d. %[2]s\n# 2 last%[1]d. %[2]s PageV01P%[1]d\n", "1/7", "1/7-8"},
		{"markers divide items", "~~%[2]s\n# 1 first%[1]d. %[2]s\n# 2 last%[1]d. %[2]s PageV01P%[1]d\n", "1/7", "1/7"},
		{"each item has its own page", "# 1 first%[1]d. %[2]s last%[1]d. PageV01P%[1]d\n", "1/7", "1/7"},
		{"the last item is one line", "# 1 first%[1]d. %[2]s\n# 2 last%[1]d. PageV01P%[1]d\n", "1/7", "1/7"},
	} {
		var body strings.Builder
		for page := range 40 {
			fmt.Fprintf(&body, c.page, page+1, words)
		}
		b := mustParse(t, booktest.OpenITI("كتاب", body.String()))
		checkInvariants(t, b)
		if first, last := placeOf(b, "first7."), placeOf(b, "last7."); first != c.first || last != c.last {
			t.Errorf("%s: the items are at %s and %s, want %s and %s", c.name, first, last, c.first, c.last)
		}
	}
}

func TestAPagesLastHeadingGetsARangeIfOnlyHeadingsAreNumbered(t *testing.T) {
	const page = "### | top%[1]d.\nPageV01P%[1]d\n# first%[1]d. PageV00P000\n# second%[1]d. PageV00P000\n### | bottom%[1]d.\nPageV01P%[1]d\n# third%[1]d.\n"
	for ending, want := range map[string]string{
		"PageV00P000\n": "1/7 1/7 1/7-8 1/7-8 1/7-8",
		// A file that marks where pages start inside a hadith leaves no such doubt.
		"### | [ص: NEXT]\n# تتمة PageV00P000\n": "1/7 1/7 1/7 1/7 1/7",
	} {
		var body strings.Builder
		for i := 1; i <= 40; i++ {
			fmt.Fprintf(&body, page+strings.Replace(ending, "NEXT", strconv.Itoa(i+1), 1), i)
		}
		b := mustParse(t, booktest.OpenITI("كتاب", body.String()))
		checkInvariants(t, b)
		var places []string
		for _, word := range []string{"top7.", "first7.", "second7.", "bottom7.", "third7."} {
			places = append(places, placeOf(b, word))
		}
		equal(t, strings.Join(places, " "), want)
	}
}
