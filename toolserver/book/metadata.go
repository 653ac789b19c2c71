package book

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
)

// fields are the "label: value" lines of an OpenITI header or a Shamela card, by their
// labels in lower case and without the numbers that some headers put before them.
type fields map[string]string

// The labels that the sources use for each fact, in order of preference.
var (
	titleLabels = []string{"booktitle", "bk", "title", "الكتاب", "العنوان", "عنوان الكتاب", "title_short"}
	// المؤلف is copied from the book's own card. auth is the author under whom Shamela's
	// database files the book, which is sometimes another person.
	authorLabels    = []string{"authorname", "المؤلف", "auth", "author", "authoraka"}
	editorLabels    = []string{"ededitor", "المحقق", "تحقيق", "دراسة وتحقيق", "حققه", "editor"}
	publisherLabels = []string{"edpublisher", "الناشر", "دار النشر", "publisher"}
	placeLabels     = []string{"edplace", "مكان النشر"}
	printingLabels  = []string{"ednumber", "الطبعة", "رقم الطبعة", "edition", "ed_info"}
	yearLabels      = []string{"edyear", "تاريخ النشر", "سنة النشر", "عام النشر", "سنة الطبع"}

	emptyValues = []string{"", "-", "NODATA", "NOTGIVEN", "NOCODE", "None"}
)

// add reads one line. The first value of a label is kept.
func (f fields) add(line string) {
	label, value, _ := strings.Cut(oneLine(line), ":")
	label = strings.TrimLeft(strings.ToLower(oneLine(label)), "0123456789.")
	value = strings.Trim(value, ": ")
	if f[label] == "" && !slices.Contains(emptyValues, value) {
		f[label] = value
	}
}

func (f fields) first(labels ...string) string {
	for _, label := range labels {
		if f[label] != "" {
			return f[label]
		}
	}
	return ""
}

func (f fields) edition() Edition {
	return Edition{
		Editor:    f.first(editorLabels...),
		Publisher: joinUnlessContained(f.first(publisherLabels...), f.first(placeLabels...)),
		Printing:  joinUnlessContained(f.first(printingLabels...), f.first(yearLabels...)),
	}
}

func joinUnlessContained(main, addition string) string {
	if main == "" || strings.Contains(main, addition) {
		return cmp.Or(main, addition)
	}
	return main + "، " + addition
}

// died is the year of death of the author that authorLabels select, or 0.
func (f fields) died() int {
	author := f.first(authorLabels...)
	year := cmp.Or(yearInField(f.first("authordied", "المتوفى", "المتوفي")), yearInName(author), yearInName(f["المؤلف"]))
	// ad and higrid belong to auth, who may not be that author.
	if f["auth"] == "" || shareAName(author, f["auth"]) {
		year = cmp.Or(year, yearInField(f["ad"]), yearInField(f["higrid"]))
	}
	return cmp.Or(year, yearInName("("+f["date"]))
}

// shareAName reports whether two names have a word in common, other than those that most names have.
func shareAName(a, b string) bool {
	common := []string{"بن", "ابن", "ابو", "ابي", "عبد", "الله", "محمد", "احمد", "الامام", "الدين"}
	words := arabic.Fold(a)
	return a == b || slices.ContainsFunc(arabic.Fold(b), func(word string) bool {
		return slices.Contains(words, word) && !slices.Contains(common, word)
	})
}

func yearInField(value string) int {
	const latest = 2000 // Shamela gives living authors the year 99999
	isCentury := strings.HasPrefix(value, "ق ") || strings.Contains(value, "قرن")
	if year := arabic.Number(value); year < latest && !isCentury {
		return year
	}
	return 0
}

// deathNote finds the year in "(المتوفى: 676هـ)", "[ت 241هـ]", "(164 - 241 هـ)" and "(179 هـ)".
var deathNote = regexp.MustCompile(`(?:المتوف[ىي]|(?:^|[(\[\s،])ت)[\s:.]*(?:سنة|نحو|بعد|قبل)?[\s:]*(\p{Nd}+)` +
	`|[(\[]\s*(?:\p{Nd}+[\sهـ]*-\s*)?(\p{Nd}+)\s*هـ?\s*[)\]=/،,]`)

func yearInName(name string) int {
	if note := deathNote.FindStringSubmatch(name); note != nil {
		return arabic.Number(note[1] + note[2])
	}
	return 0
}

// autoNumbered finds Shamela's ways to say that a book's pages are not those of a print.
var autoNumbered = regexp.MustCompile(`مرقم [آاأ]ليا|ترقيم (?:الصفحات |الكتاب )?[آا]لي|غير (?:موافق|مطابق) للمطبوع`)

// openITIName matches the name that OpenITI gives a text, such as
// 0676Nawawi.RiyadSalihin.Shamela0012014-ara1: the author's year of death and name,
// the work, and the digitisation.
var openITIName = regexp.MustCompile(`^(\d{4})([A-Z][A-Za-z]*)\.[A-Za-z0-9]+(\.[A-Za-z0-9]+-[a-z]{3}\d)?`)

var capitalInWord = regexp.MustCompile(`([a-z])([A-Z])`)

// fillFromName takes what the file's header lacks from the file's name.
func (b *Book) fillFromName(name string) {
	b.Title = cmp.Or(b.Title, strings.ToValidUTF8(name, "?"))
	if parts := openITIName.FindStringSubmatch(name); parts != nil {
		b.Died = cmp.Or(b.Died, yearInField(parts[1]))
		b.Author = cmp.Or(b.Author, capitalInWord.ReplaceAllString(parts[2], "$1 $2"))
	}
}

// IsOpenITIName reports whether name is OpenITI's identifier of one digitisation, which no other book has.
func IsOpenITIName(name string) bool {
	parts := openITIName.FindStringSubmatch(name)
	return parts != nil && parts[3] != ""
}
