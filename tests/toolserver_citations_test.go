package tests

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
)

// citedBooks has one book for each way in which a source records its pages, chapters and author.
var citedBooks = map[string]string{
	"headings": booktest.OpenITI("الأبواب", "### | باب الورق\nPageV01P010\n# قرطاس\n### | باب الحبر\nPageV01P014\n# دواة"),
	"records": booktest.OpenITI("السجلات", "### | باب الأقلام\nPageV03P020\n### | 1 -\n# قصبة\nPageV00P000\n### | باب الخطوط\nPageV03P020\n"+
		"### | 2 -\n# نسخ\n### | [ص: 21]\n# رقعة\nPageV00P000\n### | باب الجلود\nPageV03P021"),
	"breaks":   booktest.OpenITI("الفواصل", "# [ص: 31]\n# مسطرة\n# [ص: 32]\n# مقلمة\nPageV00P000"),
	"chapters": booktest.OpenITI("الفصول", "### | باب الصمغ\n# غراء\n### $ 2 - باب الخيط\n# إبرة PageV01P003"),
	"spelling": booktest.OpenITI("الرسم", "# الناسخ مسئول PageV01P001\n# لكل امرىء خط PageV01P002\n# بقي شئ PageV01P003\n"+
		"# جف (¬2) المداد PageV01P004\n# طوى3 الصحيفة والمحبرة PageV01P005"),
	"notes": booktest.OpenITI("الحواشي", "# متن (1) PageV01P041\n# تتمة PageV01P042\n### |EDITOR|\nENDNOTES:\nPageV01P041:\n(1) تعليقة"),
	"automatic": "######OpenITI#\n#META# bk: الآلي\n#META# المحقق: بكر\n#META# الناشر: دار القلم\n#META# comments: [الكتاب مرقم آليا]\n" +
		"#META#Header#End#\n# ممحاة PageV01P003",
	"authors":                           "######OpenITI#\n#META# bk: الجزء\n#META# auth: عمرو\n#META# المؤلف: زيد\n#META#Header#End#\n# مبراة PageV01P001",
	"0412IbnWarraq.Qalam.JK000001-ara1": booktest.OpenITI("القلم", "# ليقة PageV01P001"),
	"export.htm": `<div class=PageText><span class=title>الكتاب:</span> التصدير<p><span class=title>المؤلف:</span> زيد [ت 250 هـ]</div>` +
		`<div class=PageText><span class=PageNumber>(ص: ٩)</span>مصقلة</div>`,
}

func TestToolserverCitesEachKindOfSource(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	for name, text := range citedBooks {
		booktest.Write(t, filepath.Join(folder, name), text)
	}
	r := libraryReader{at: harness.StartToolserver(t, importLibrary(t, folder)).Endpoint, era: harness.Modern}
	for query, want := range map[string]string{
		"قرطاس":       "الأبواب; باب الورق; vol. 1, within pp. 10–14 (the file does not give the exact page)",
		"قصبة":        "السجلات; باب الأقلام > 1 -; vol. 3, p. 20",
		"رقعة":        "السجلات; باب الخطوط > 2 -; vol. 3, p. 21",
		"مقلمة":       "الفواصل; p. 32",
		"غراء":        "الفصول; باب الصمغ; vol. 1, p. 3",
		"إبرة":        "الفصول; 2 - باب الخيط; vol. 1, p. 3",
		"مسؤول":       "الرسم; vol. 1, p. 1",
		"امرئ":        "الرسم; vol. 1, p. 2",
		"شيء":         "الرسم; vol. 1, p. 3",
		"جف المداد":   "الرسم; vol. 1, p. 4",
		"طوى الصحيفة": "الرسم; vol. 1, p. 5",
		"المحبرة":     "الرسم; vol. 1, p. 5",
		"تعليقة":      "الحواشي; vol. 1, p. 41, editor's footnote",
		"ممحاة":       "الآلي; ed. بكر; دار القلم; vol. 1, no. 3 of the digital text (numbered automatically, not the page of the print)",
		"مبراة":       "الجزء — زيد; vol. 1, p. 1",
		"ليقة":        "القلم — Ibn Warraq (d. 412 AH); vol. 1, p. 1",
		"مصقلة":       "التصدير — زيد (d. 250 AH); p. 9",
	} {
		found := r.search(t, query)
		if len(found.Passages) != 1 || found.RelaxedToTokens || found.Passages[0].Citation != want {
			t.Errorf("%s gave %+v, want %s", query, found, want)
			continue
		}
		if hit := found.Passages[0]; hit.TitleID != 0 {
			section := readLibrary[libraryPages](t, r, "shamela_get_book_section", fmt.Sprintf(`{"book_id":%d,"title_id":%d}`, hit.BookID, hit.TitleID))
			harness.WantContains(t, fmt.Sprint(section.Pages), query)
		}
	}
}

func TestToolserverListsLongContentsInParts(t *testing.T) {
	t.Parallel()
	source := harness.WriteFile(t, "book", booktest.OpenITI("المعجم", strings.Repeat("### | باب\n# نص\n", 449)+"### | خاتمة"))
	r := libraryReader{at: harness.StartToolserver(t, importLibrary(t, source)).Endpoint, era: harness.Modern}
	for arguments, want := range map[string][2]int{
		`{"book_id":1}`:                      {200, 201},
		`{"book_id":1,"start_title_id":401}`: {50, 0},
		`{"book_id":1,"query":"خاتمة"}`:      {1, 0},
	} {
		got := readLibrary[struct {
			Titles []struct{}
			Next   int `json:"next_start_title_id"`
		}](t, r, "shamela_get_toc", arguments)
		if [2]int{len(got.Titles), got.Next} != want {
			t.Errorf("%s gave %d titles and goes on at %d, want %v", arguments, len(got.Titles), got.Next, want)
		}
	}
}

func TestToolserverSaysHowToImportAUTF16Book(t *testing.T) {
	t.Parallel()
	saved, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+booktest.OpenITI("كتاب", "# نص"))))
	harness.Must(t, err)
	source := harness.WriteFile(t, "book.txt", string(saved))
	harness.RunToolserver(t, "import", "--library", filepath.Join(t.TempDir(), "library.db"), "--scope", "lugha", source).WantFailure(t, "save it as UTF-8")
}
