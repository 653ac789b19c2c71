package book

import (
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
)

func mustParse(t *testing.T, text string) *Book {
	t.Helper()
	b, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestOpenITIHeaderDialects(t *testing.T) {
	for header, want := range map[string]Book{
		"010.AuthorNAME\t:: زيد\n011.AuthorDIED\t:: 321\n020.BookTITLE\t:: الرسالة":                                         {Title: "الرسالة", Author: "زيد", Died: 321},
		"bk: الرسالة\nالكتاب: الرسالة الكبرى\nauth: زيد\nad: 428":                                                           {Title: "الرسالة", Author: "زيد", Died: 428},
		"Title: الرسالة: شرح\nAuthor: زيد":                                                                                  {Title: "الرسالة: شرح", Author: "زيد"},
		"title :  الرسالة \nAUTHOR: زيد (ت ٢٤١هـ)":                                                                          {Title: "الرسالة", Author: "زيد (ت ٢٤١هـ)", Died: 241},
		"010.BookTITLE :: الرسالة\n001.AuthorNAME :: زيد\n006.AuthorDIED :: 122":                                            {Title: "الرسالة", Author: "زيد", Died: 122},
		"Title: الرسالة\nDate: ت 104 ه":                                                                                     {Title: "الرسالة", Died: 104},
		"Title: الرسالة\nDate: 2020-04-16\n011.AuthorDIED :: ق 1":                                                           {Title: "الرسالة"},
		"Author: زيد (١٦٤ - ٢٤١ هـ)":                                                                                        {Author: "زيد (١٦٤ - ٢٤١ هـ)", Died: 241},
		"bk: الرسالة\nauth: زيد\nad: 99999":                                                                                 {Title: "الرسالة", Author: "زيد"},
		"020.BookTITLE :: NODATA\n010.AuthorNAME :: NOTGIVEN\nad: NOCODE":                                                   {},
		"المؤلف: زيد بن عمرو\nauth: الوراق\nad: 468":                                                                        {Author: "زيد بن عمرو"},
		"المؤلف: زيد الوراق\nauth: الوراق\nad: 468":                                                                         {Author: "زيد الوراق", Died: 468},
		"Author: زيد [ت 303 هـ]":                                                                                            {Author: "زيد [ت 303 هـ]", Died: 303},
		"040.EdEDITOR :: بكر\n043.EdPUBLISHER :: دار القلم\n044.EdPLACE :: فاس\n041.EdNUMBER :: الأولى\n045.EdYEAR :: 1400": {Edition: Edition{"بكر", "دار القلم، فاس", "الأولى، 1400"}},
		"betaka: الكتاب: الرسالة ¶ المحقق: بكر ¶ [الكتاب مرقم آليا غير موافق للمطبوع]":                                      {Edition: Edition{Editor: "بكر"}, AutoNumbered: true},
		"comments: [ترقيم الكتاب موافق للمطبوع]":                                                                            {},
		"020.BookTITLE :: NODATA\nالكتاب: الرسالة\nالمؤلف: زيد (المتوفى: 99ه)":                                              {Title: "الرسالة", Author: "زيد (المتوفى: 99ه)", Died: 99},
	} {
		got := mustParse(t, "#META# "+strings.ReplaceAll(header, "\n", "\n#META# ")+"\n#META#Header#End#\n# نص")
		got.Pages = nil
		equal(t, *got, want)
	}
}

var openITIBodies = []struct {
	name, body string
	pages      []Page
	headings   []Heading
}{
	{"a marker ends its page, even in mid-line", "# أول\n~~الكلام PageV01P035 وآخره\n# فقرة\nPageV02P001\n# ذيل",
		[]Page{{Part: "1", Printed: 35, Body: "أول الكلام"}, {Part: "2", Printed: 1, Body: "وآخره\nفقرة"}, {Part: "2", Body: "ذيل", Range: Range{First: 1}}}, nil},
	{"a repeated marker is one page", "# أ PageV01P005\n# ب\n# PageV01P005\n# ج PageV01P006 PageV01P007",
		[]Page{{Part: "1", Printed: 5, Body: "أ\nب"}, {Part: "1", Printed: 6, Body: "ج"}}, nil},
	{"unnumbered pages stay apart", "# PageV00P000\n# أ PageV00P000\n# ب PageV00P000",
		[]Page{{Body: "أ"}, {Body: "ب"}}, nil},
	{"a break opens the page that it names", "# أ\n### | [ص: ms103 206]\n# ب\n# PageV01P205\n# ج PageV01P206",
		[]Page{{Part: "1", Printed: 205, Body: "أ"}, {Part: "1", Printed: 206, Body: "ب\nج"}}, nil},
	{"breaks without markers", "# أ\n### | [ص: 2]\n# ب\n### | [ص: ٣]\n# ج",
		[]Page{{Printed: 1, Body: "أ"}, {Printed: 2, Body: "ب"}, {Printed: 3, Body: "ج"}}, nil},
	{"a reference to the sura Sad is text", "# قال\n~~[ص: 72]\n# [ص: 73]", []Page{{Body: "قال [ص: 72]\n[ص: 73]"}}, nil},
	{"headings", "### | AUTO كتاب ms01 أول\n# نص\n### || باب\n~~طويل\nنص PageV01P001\n### ||| CHECK فصل PageV01P002 تام\n### |\n# نص",
		[]Page{{Part: "1", Printed: 1, Body: "كتاب أول\nنص\nباب طويل\nنص"}, {Part: "1", Printed: 2, Body: "فصل"}, {Part: "1", Body: "تام\nنص", Range: Range{First: 2}}},
		[]Heading{{"كتاب أول", 1, 1, true, 0}, {"باب طويل", 2, 1, false, 21}, {"فصل تام", 3, 2, true, 0}}},
	{"a heading after a marker in its own line", "# أ\n### | PageV01P001 باب",
		[]Page{{Part: "1", Printed: 1, Body: "أ"}, {Part: "1", Body: "باب", Range: Range{First: 1}}}, []Heading{{"باب", 1, 2, true, 0}}},
	{"tags that are not headings", "### |EDITOR|\n# أ\n### |APPENDIX| ب\n# ### |PARATEXT|\n# $ ج\n# $BIO_MAN$ د\n# | ه\n#####ENDNOTES#",
		[]Page{{Body: "أ\nب\nج\nد\nه"}}, nil},
	{"entries and numbered items lie below every chapter", "### || باب أ\n### $BIO_MAN$ زيد\n### | 15 -\n# نص\n### $ 2 - باب ب",
		[]Page{{Body: "باب أ\nزيد\n15 -\nنص\n2 - باب ب"}},
		[]Heading{{"باب أ", 2, 1, true, 0}, {"زيد", entryLevel, 1, false, 10}, {"15 -", numberLevel, 1, false, 17}, {"2 - باب ب", 2, 1, false, 27}}},
	{"endnotes after the name of their page", "# أ (1) PageV01P041\n# ب (2) PageV01P042\n### |EDITOR|\nENDNOTES:\n\nPageV01P041:\n(1) ج\nPageV01P042:\n(2) د",
		[]Page{{Part: "1", Printed: 41, Body: "أ (1)", Foot: "(1) ج"}, {Part: "1", Printed: 42, Body: "ب (2)", Foot: "(2) د"}}, nil},
	{"endnotes before the marker of their page", "# أ PageV01P001\n# ب PageV02P001\n#####ENDNOTES#\n# ج PageV02P001\n# د PageV02P009\n# ه",
		[]Page{{Part: "1", Printed: 1, Body: "أ"}, {Part: "2", Printed: 1, Body: "ب", Foot: "ج"}, {Part: "2", Printed: 9, Foot: "د"}, {Foot: "ه"}}, nil},
	{"inline markup", "# $ قال ms012: @QB@ أ @QE@ Milestone300 ب%~%ج <span\n~~class=\"matn\">و</span>د @QUR@02 ه % و | ز ![image file](./a.png)",
		[]Page{{Body: "قال: أ ب ج ود ه و ز"}}, nil},
	{"what converters leave", "# أ\n# @ب@ ج\n### |EDITOR|\n# a@example.com",
		[]Page{{Body: "أ\nب ج\na@example.com"}}, nil},
	{"leaves of manuscripts are not pages", "# أ PageVW0P085A ب PageVW12P003 ج", []Page{{Body: "أ ب ج"}}, nil},
	{"what only looks like markup", "# items12 و 5% و 3 < 4 > 2 AUTOMATIC <قال>",
		[]Page{{Body: "items12 و 5% و 3 < 4 > 2 AUTOMATIC <قال>"}}, nil},
}

func TestOpenITIBody(t *testing.T) {
	for _, c := range openITIBodies {
		t.Run(c.name, func(t *testing.T) {
			got := mustParse(t, booktest.OpenITI("كتاب", c.body))
			equal(t, got.Pages, c.pages)
			equal(t, got.Headings, c.headings)
		})
	}
}

func TestTextWithoutMarkersIsCutIntoReadablePages(t *testing.T) {
	paragraphs := strings.Repeat("# "+strings.Repeat("كلمة ", 70)+"\n", 100)
	for name, body := range map[string]string{
		"paragraphs":          paragraphs,
		"one paragraph":       "# " + strings.Repeat("كلمة ", 7000),
		"a marker at the end": paragraphs + "PageV01P001",
	} {
		t.Run(name, func(t *testing.T) {
			b := mustParse(t, booktest.OpenITI("كتاب", body+"\n### | خاتمة"))
			words := 0
			for i, page := range b.Pages {
				words += strings.Count(page.Body, "كلمة")
				if n := utf8.RuneCountInString(page.Body); n > longestUnnumbered || n < readablePage/2 && i < len(b.Pages)-1 {
					t.Errorf("page %d has %d characters", i+1, n)
				}
			}
			equal(t, words, 7000)
			equal(t, b.Headings[0].Page, len(b.Pages))
		})
	}
}
