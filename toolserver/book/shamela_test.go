package book

import (
	"strings"
	"testing"
)

// export makes a volume as the desktop program writes it.
func export(title, volume string, pages ...string) string {
	text := "<!DOCTYPE html><html><head><style>.title {color: red}</style><title>" + title + volume + "</title></head><body><div class='Main'>\n" +
		"<div class='PageText'><span class='title'>" + title + "&nbsp;</span><span class='footnote'>(زيد)</span><p><span class='title'>القسم:</span> اللغة<hr>" +
		"<p><span class='title'>المؤلف<font color=#be0000>:</font></span> زيد بن عمرو <font color=#be0000>(</font>ت ٢٤١هـ<font color=#be0000>)</font></div>\n"
	for _, page := range pages {
		number, body, _ := strings.Cut(page, "|")
		text += "<div class='PageText'><div class='PageHead'><span class='PartName'>" + title + volume + "</span>"
		if number != "" {
			text += "<span class='PageNumber'>(ص: " + number + ")</span>"
		}
		text += "<hr/></div>" + body + "</div>\n"
	}
	return text + "</div></body></html>"
}

var shamelaSample = export("الرسالة", " - جـ ٢",
	"|تقديم",
	"١٤|&#8204;<span class=\"title\">&#8204;باب <font>أول</font> </span>نص<sup>(1)</sup></p>&nbsp;</p>فقرة &lt;ب&gt;"+
		"<hr width='95' align='right'><div class='footnote'>(1) حاشية</p><span class='title'>(2)</span> أخرى</div>",
	"15|متن<hr><s0>شرح<span data-type='title' id=toc-2>باب ثان</span><table><tr><td>أ</td><td>ب</td></tr></table><script>x()</script>",
	"١٦|<img src='data:image/png;base64,AAAA'>",
	"١٧|<hr width='95'><div class='footnote'>تتمة الحاشية</div>",
)

func TestShamelaExport(t *testing.T) {
	equal(t, mustParse(t, shamelaSample), &Book{
		Title: "الرسالة", Author: "زيد بن عمرو (ت ٢٤١هـ)", Died: 241,
		Pages: []Page{
			{Part: "2", Body: "تقديم"},
			{Part: "2", Printed: 14, Body: "باب أول نص(1)\nفقرة <ب>", Foot: "(1) حاشية\n(2) أخرى"},
			{Part: "2", Printed: 15, Body: "متن\nشرحباب ثان\nأ ب"},
			{Part: "2", Printed: 17, Foot: "تتمة الحاشية"},
		},
		Headings: []Heading{{"باب أول", 1, 2, true, 0}, {"باب ثان", 1, 3, false, 13}},
	})
}

func TestShamelaCards(t *testing.T) {
	const page = `<DIV class="PageText"><span class="PageNumber">(ص: ١)</span>نص</DIV>`
	for start, want := range map[string]identity{
		`<div class=PageText><span class=title>الرسالة</span><span class=footnote>(زيد)</span></div>`:               {"الرسالة", "زيد"},
		`<div class=PageText><span class=title>الكتاب:</span> الرسالة<p><span class=title>المؤلف:</span> زيد</div>`: {"الرسالة", "زيد"},
		`<div class=PageText><div class=PageHead></div>الكتاب: الرسالة<br>المؤلف: زيد</div>`:                        {"الرسالة", "زيد"},
		`<title>الرسالة - جـ ١</title>`: {"الرسالة", ""},
	} {
		got := mustParse(t, start+page)
		equal(t, identity{got.Title, got.Author}, want)
		equal(t, got.Pages, []Page{{Printed: 1, Body: "نص"}})
	}
}
