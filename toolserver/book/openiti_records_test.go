package book

import (
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
)

func TestWordsHighlightedInsideAHadithAreNotAChapter(t *testing.T) {
	records := strings.Repeat("### | 1 -\n# نص\n# PageV00P000\n", 12)
	pages := strings.Repeat("### | 1 -\n# نص PageV01P001 تتمة\n", 12)
	for _, c := range []struct {
		name, before, text string
		isChapter          bool
	}{
		{"a label", records, "### | 2 -\n# نص\n### | [القلم] :\n# صحيح\n# PageV00P000", false},
		{"the end of a hadith", records, "### | 2 -\n# قال\n### | «القلم»\n# PageV00P000", false},
		{"the end of a hadith without a number", records, "# قال\n### | «القلم»\n# PageV00P000", false},
		{"the end of a sentence before a page", records, "### | 2 -\n# قال\n### | : «القلم»\n# PageV01P005", false},
		{"the end of a hadith that has a break", records, "### | 2 -\n# قال\n### | [ص: 6]\n### | «القلم»\n# PageV01P005", false},
		{"a common label before a lost marker", strings.Repeat("### | 1 -\n# نص\n### | [القلم]\n# PageV00P000\n", 12),
			"### | 2 -\n# نص\n### | [القلم]\n### | 3 -\n# نص\n# PageV00P000", false},
		{"a record of its own", records, "### | القلم\n# PageV00P000", true},
		{"a second title of its record", records, "### | الأدوات\n### | القلم\n# نص\n# PageV00P000", true},
		{"a title with a page, after a lost marker", records, "### | 2 -\n# نص\n### | القلم\n# PageV01P005", true},
		{"a title before the next hadith", records, "### | 2 -\n# نص\n### | القلم\n### | 3 -\n# نص\n# PageV00P000", true},
		{"a title that says so", records, "### | 2 -\n# نص\n### | باب القلم\n# نص\n# PageV00P000", true},
		{"a file whose markers end pages", pages, "### | القلم\n# نص PageV01P002", true},
	} {
		b := mustParse(t, booktest.OpenITI("كتاب", c.before+c.text))
		checkInvariants(t, b)
		isChapter := false
		for _, h := range b.Headings {
			isChapter = isChapter || strings.Contains(h.Text, "القلم")
		}
		if isChapter != c.isChapter || placeOf(b, "القلم") == "nowhere" {
			t.Errorf("%s: headings %+v, pages %+v", c.name, b.Headings, b.Pages)
		}
	}
}
