package book

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
)

// These read the files in a way of their own, so that they do not share the importers' mistakes.
var (
	arabicWord = regexp.MustCompile(`[ء-ْ]+`)
	leftMarkup = regexp.MustCompile(`[#~|@$%<>&\x{200C}\x{FEFF}\r]|[A-Za-z]{2}|(?m:^)\[ص: \d{3}\]|  `)
	breakLine  = regexp.MustCompile(`(?m)^### \| \[ص:.* (\d+)\].*$`)
	endMarker  = regexp.MustCompile(`PageV\d+P(\d+)`)
	htmlHead   = regexp.MustCompile(`<div class='PageHead'>.*?\(ص: (\p{Nd}+)\).*?</div>`)
	htmlTag    = regexp.MustCompile(`<[^>]*>`)
)

type placedWord struct {
	word    string
	printed int
}

func placeWords(text, printed string) (words []placedWord) {
	number, _ := strconv.Atoi(strings.Map(func(r rune) rune { return '0' + r%16 }, printed))
	for _, word := range arabicWord.FindAllString(text, -1) {
		words = append(words, placedWord{word, number})
	}
	return words
}

// wordsOfFile gives every Arabic word of a file's text, with its printed page.
func wordsOfFile(text string) (words []placedWord) {
	if heads := htmlHead.FindAllStringSubmatch(text, -1); heads != nil {
		for i, page := range htmlHead.Split(text, -1)[1:] {
			words = append(words, placeWords(htmlTag.ReplaceAllString(page, " "), heads[i][1])...)
		}
		return words
	}
	_, text, _ = strings.Cut(text, "#META#Header#End#")
	markers := append(endMarker.FindAllStringSubmatch(text, -1), []string{"", "0"})
	for i, record := range endMarker.Split(text, -1) {
		numbers := append([][]string{markers[i]}, breakLine.FindAllStringSubmatch(record, -1)...)
		for j, page := range breakLine.Split(record, -1) {
			words = append(words, placeWords(page, numbers[j][1])...)
		}
	}
	return words
}

func TestWholeBooks(t *testing.T) {
	known := map[string]Book{
		"0000Sample":       {Title: "دفتر البستان (نص للاختبار)", Author: "لا يُنسب إلى أحد"},
		"qarib":            {Title: "صنعة القارب (نص للاختبار)", Author: "لا يُنسب إلى أحد"},
		"0104Mujahid":      {Title: "تفسير مجاهد", Author: "مجاهد بن جبر", Died: 104},
		"0321Tahawi":       {Title: "متن العقيدة الطحاوية", Author: "أبو جعفر الطحاوي", Died: 321},
		"0428":             {Title: "مختصر القدوري", Author: "القدوري", Died: 428},
		"0676Nawawi.Arbac": {Title: "الأربعون النووية", Author: "النووي", Died: 676},
		"0676Nawawi.Riyad": {Title: "رياض الصالحين", Author: "النووي", Died: 676},
		"usul":             {Title: "أصول السنة لأحمد بن حنبل", Author: "أحمد بن محمد بن حنبل", Died: 241},
	}
	for _, file := range booktest.Files(t) {
		t.Run(filepath.Base(file), func(t *testing.T) {
			t.Parallel()
			text := booktest.Read(t, file)
			b := mustParse(t, text)
			checkInvariants(t, b)
			for prefix, want := range known {
				if strings.HasPrefix(filepath.Base(file), prefix) && (b.Title != want.Title || !strings.Contains(b.Author, want.Author) || b.Died != want.Died) {
					t.Errorf("got %q by %q (%d), want %+v", b.Title, b.Author, b.Died, want)
				}
			}

			var got []placedWord
			var ranges []Range // of each word
			for i, page := range b.Pages {
				if markup := leftMarkup.FindString(page.Body + page.Foot); markup != "" {
					t.Errorf("page %d has the markup %q", i+1, markup)
				}
				got = append(got, placeWords(page.Body+" "+page.Foot, strconv.Itoa(page.Printed))...)
				ranges = append(ranges, slices.Repeat([]Range{page.Range}, len(got)-len(ranges))...)
			}
			want := wordsOfFile(text)
			equal(t, len(got), len(want))
			ranged := 0
			for i := range min(len(got), len(want)) {
				if r := ranges[i]; r.Last > 0 && r.First <= want[i].printed && want[i].printed <= r.Last {
					got[i].printed = want[i].printed
					ranged++
				}
				if got[i] != want[i] {
					t.Fatalf("word %d is %v, and the file has %v", i, got[i], want[i])
				}
			}
			// These books mark every page, so only a misprinted marker is a reason for a range.
			if ranged > len(got)/100 {
				t.Errorf("%d of %d words have only a range of pages", ranged, len(got))
			}

			plain := strings.ReplaceAll(strings.TrimPrefix(text, "\uFEFF"), "\r\n", "\n")
			for _, saved := range []string{plain, "\uFEFF" + plain, strings.ReplaceAll(plain, "\n", "\r\n"), strings.ReplaceAll(plain, "\n", "\r")} {
				again := mustParse(t, saved)
				if again.Title != b.Title || again.Author != b.Author || !slices.Equal(again.Pages, b.Pages) || !slices.Equal(again.Headings, b.Headings) {
					t.Errorf("saved as %q…, it is read differently", saved[:20])
				}
			}
		})
	}
}
