package library

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
)

func search(t *testing.T, l *Library, query, scope string) (found Found) {
	t.Helper()
	must(t, l.Read(t.Context(), func(v View) (err error) {
		found, err = v.Search(t.Context(), arabic.Fold(query), scope, 10)
		return err
	}))
	return found
}

// wantPages names each hit as book/page.
func wantPages(t *testing.T, found Found, want ...string) {
	t.Helper()
	var got []string
	for _, hit := range found.Hits {
		got = append(got, fmt.Sprintf("%d/%d", hit.Book.ID, hit.Page.ID))
	}
	if !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}

func TestSearch(t *testing.T) {
	l, _ := create(t)
	put(t, l, bookOf("أ",
		"متن|طلب العلم",
		"طَلَبُ(١) العِلْمِ نَافِعٌ",
		"العلم له طلب ثم ثم صبر",
		"صبر على طلب\nالعلم|حاشية",
		"قلم OR ورق",
	), "lugha", "tafsir-canonical")
	put(t, l, bookOf("ب", "طلب العلم"), "tafsir")
	for _, c := range []struct {
		query   string
		relaxed bool
		pages   []string
	}{
		{"طلب العلم", false, []string{"1/2", "1/4", "1/1"}}, // footnotes last
		{"طَلَبَ ٱلْعِلْمَ", false, []string{"1/2", "1/4", "1/1"}},
		{`"طلب" العلم*`, false, []string{"1/2", "1/4", "1/1"}},
		{"طلب صبر صبر", true, []string{"1/4", "1/3"}}, // the closer first
		{"العلم حاشية", true, []string{"1/4"}},        // no phrase runs into the footnotes
		{"قلم OR ورق", false, []string{"1/5"}},
		{"قلم OR صبر", false, nil},
		{"NEAR(طلب العلم)", false, nil},
		{"طلب NOT نافع", false, nil},
		{"الع*", false, nil},
		{"علم", false, []string{"1/2", "1/3", "1/4", "1/1"}},
		{"عل", false, nil},
		{"طلب @lugha", false, nil},
	} {
		t.Run(c.query, func(t *testing.T) {
			found := search(t, l, c.query, "lugha")
			wantPages(t, found, c.pages...)
			if found.Relaxed != c.relaxed || found.Total != len(c.pages) || found.Books != 1 {
				t.Errorf("got %+v", found)
			}
		})
	}
	wantPages(t, search(t, l, "طلب العلم", "tafsir"), "2/1")
	hits := search(t, l, "طلب العلم", "lugha").Hits
	if hits[0].Excerpt != "طَلَبُ(١) العِلْمِ نَافِعٌ" || hits[0].InFoot || hits[2].Excerpt != "طلب العلم" || !hits[2].InFoot {
		t.Errorf("got %+v", hits)
	}
}

func TestPrefixedFormsAreFoundAfterExactOnes(t *testing.T) {
	l, _ := create(t)
	put(t, l, bookOf("أ", "والمحبرة الكبيرة له", "للمحبرة غطاء", "متن|المحبرة الكبيرة", "محبرة", "غطاء فبالمحبرة"), "lugha")
	for query, want := range map[string][]string{
		"المحبرة":            {"1/3", "1/1", "1/2", "1/5"},
		"محبرة":              {"1/4", "1/1", "1/2", "1/5", "1/3"},
		"المحبرة الكبيرة":    {"1/3", "1/1"},
		"الكبيرة محبرة":      {"1/1", "1/3"},
		"المحبرة الكبيرة له": {"1/1"},
		"والمحبرة":           {"1/1"},
	} {
		found := search(t, l, query, "lugha")
		wantPages(t, found, want...)
		if found.Total != len(want) || found.Relaxed != (query == "الكبيرة محبرة") {
			t.Errorf("%s: counted %d pages", query, found.Total)
		}
	}
	if hits := search(t, l, "المحبرة", "lugha").Hits; hits[0].Prefixed || !hits[1].Prefixed {
		t.Errorf("got %+v", hits)
	}
}

func TestACommonWordIsCountedOnlySoFar(t *testing.T) {
	l, _ := create(t)
	put(t, l, bookOf("أ", slices.Repeat([]string{"قال"}, MaxCounted-1)...), "lugha", "tafsir")
	put(t, l, bookOf("ب", "قال"), "lugha", "tafsir")
	put(t, l, bookOf("ج", "قال"), "lugha")
	for scope, capped := range map[string]bool{"tafsir": false, "lugha": true} {
		found := search(t, l, "قال", scope)
		if found.Total != MaxCounted || found.Capped != capped || len(found.Hits) != 10 || found.Hits[1].Book.ID != 2 {
			t.Errorf("%s: %d pages, capped %t, %d hits", scope, found.Total, found.Capped, len(found.Hits))
		}
	}
}

func TestSearchAgreesWithReadingEveryPage(t *testing.T) {
	l, err := InMemory(t.Context())
	must(t, err)
	defer l.Close()
	words := func(most int) *rapid.Generator[[]string] {
		return rapid.SliceOfN(rapid.SampledFrom([]string{"قال", "من", "عن", "في"}), 1, most)
	}
	rapid.Check(t, func(r *rapid.T) {
		query := words(4).Draw(r, "query")
		var pages []string
		phrase, all := 0, 0
		for range 8 {
			page := " " + strings.Join(words(7).Draw(r, "body"), " ") + " | " + strings.Join(words(3).Draw(r, "foot"), " ") + " "
			pages = append(pages, page)
			if strings.Contains(page, " "+strings.Join(query, " ")+" ") {
				phrase++
			}
			if !slices.ContainsFunc(query, func(word string) bool { return !strings.Contains(page, word) }) {
				all++
			}
		}
		put(t, l, bookOf("أ", pages...), "lugha")
		found := search(t, l, strings.Join(query, " "), "lugha")
		if phrase > 0 && (found.Relaxed || found.Total != phrase) || phrase == 0 && (found.Relaxed != (all > 0) || found.Total != all) {
			r.Fatalf("%d pages have the phrase and %d the words; got %+v", phrase, all, found)
		}
	})
}
