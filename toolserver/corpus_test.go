//go:build unix

package toolserver

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
	"github.com/caddy-mcpgate/mcpgate/toolserver/book"
	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
	"github.com/caddy-mcpgate/mcpgate/toolserver/server"
)

var corpusFolder = flag.String("corpus", "", "a folder of books for the benchmarks, searched at any depth")

// textsIn lists the books in a folder. It leaves out the .yml that OpenITI keeps beside each text, and each folder's README.
func textsIn(folder string) (files []string) {
	for _, source := range book.Find([]string{folder}) {
		if !slices.Contains([]string{".yml", ".md"}, filepath.Ext(source.Path)) {
			files = append(files, source.Path)
		}
	}
	return files
}

// BenchmarkCorpus checks the importer and the tools against a folder of OpenITI texts.
// Its figures do not depend on the machine; docs/toolserver.md describes the method.
// Without -corpus it reads the books that the tests use.
//
//	go test ./toolserver -run '^$' -bench Corpus -benchtime 1x -timeout 1h -corpus /path/to/texts
func BenchmarkCorpus(b *testing.B) {
	paths := booktest.Files(b)
	if *corpusFolder != "" {
		paths = textsIn(*corpusFolder)
	}
	works := map[string][]book.Source{}
	var files []string
	for _, source := range book.Find(paths) {
		if filepath.Ext(source.Path) != ".htm" { // the checks below read only OpenITI's format
			parts := strings.Split(source.Name(), ".")
			work := strings.Join(parts[:min(len(parts), 2)], ".")
			works[work] = append(works[work], source)
			files = append(files, source.Path)
		}
	}
	b.Run("pages", func(b *testing.B) {
		for b.Loop() {
			var totals corpusTotals
			for _, work := range slices.Sorted(maps.Keys(works)) {
				totals.addWork(b, works[work])
			}
			totals.report(b)
		}
	})
	b.Run("answers", func(b *testing.B) {
		for b.Loop() {
			reportLargestAnswers(b, files)
		}
	})
}

type corpusTotals struct {
	books, words, autoNumbered, marked int
	pages, certain                     int   // in the books that have page markers and are not numbered automatically
	autoPages                          int   // in the books that are
	rangeWidths                        []int // in pages
	pairs                              int
	agreement
}

// agreement counts the passages that two digitisations of one print both have.
type agreement struct {
	stated, samePage  int // both state a page; it is the same
	ranged, contained int // one states a page and the other a range; the range holds the page
}

func (t *corpusTotals) addWork(b *testing.B, sources []book.Source) {
	var versions []digitisation
	for _, source := range sources {
		parsed, err := source.Read()
		if err != nil {
			fmt.Printf("not imported: %s: %v\n", source.Name(), err)
			continue
		}
		_, text, _ := strings.Cut(booktest.Read(b, source.Path), "#META#Header#End#")
		t.books++
		t.checkNothingIsLost(b, source.Name(), text, parsed)
		switch {
		case !numberedMarker.MatchString(text):
		case parsed.AutoNumbered:
			t.autoNumbered++
			t.autoPages += len(parsed.Pages)
		default:
			t.countPages(parsed)
			if len(sources) > 1 {
				versions = append(versions, digitise(source.Name(), text, parsed))
			}
		}
	}
	for i, one := range versions {
		for _, other := range versions[:i] {
			if one.followsPrintOf(other) || other.followsPrintOf(one) {
				t.compare(other, one)
			}
		}
	}
}

// The check reads the files in a way of its own, so that it does not share the importer's mistakes.
var (
	numberedMarker = regexp.MustCompile(`PageV\w+?P0*([1-9]\d*)`)
	notText        = regexp.MustCompile(`</?[a-zA-Z][^<>]{0,200}>|!\[[^\]]*\]\([^)]*\)`)
)

// checkNothingIsLost compares how often each Arabic letter occurs in the file and in the
// pages. The ص of a page break is left out, and the order is not compared because endnotes move.
func (t *corpusTotals) checkNothingIsLost(b *testing.B, name, text string, parsed *book.Book) {
	var counts ['ي' - 'ء' + 1]int
	count := func(text string, sign int) {
		for _, r := range pageBreakStart.ReplaceAllString(text, "") {
			if 'ء' <= r && r <= 'ي' {
				counts[r-'ء'] += sign
			}
		}
	}
	count(notText.ReplaceAllString(strings.NewReplacer("\r", "", "\n~~", " ").Replace(text), ""), 1)
	for _, page := range parsed.Pages {
		count(page.Body+"\n"+page.Foot, -1)
		t.words += len(strings.Fields(page.Body)) + len(strings.Fields(page.Foot))
	}
	for i, missing := range counts {
		if missing != 0 {
			b.Errorf("%s: the file has %d more of the letter %c than the pages", name, missing, 'ء'+rune(i))
		}
	}
}

var pageBreakStart = regexp.MustCompile(`\[\s*(?:ms\w+\s*)?ص\s*(?:ms\w+\s*)?:`)

func (t *corpusTotals) countPages(parsed *book.Book) {
	t.marked++
	for _, page := range parsed.Pages {
		t.pages++
		if page.Printed > 0 {
			t.certain++
		} else if page.Range.Last > 0 {
			t.rangeWidths = append(t.rangeWidths, page.Range.Last-page.Range.First+1)
		}
	}
}

// passage is a run of folded words.
type passage [6]string

// digitisation holds the passages that occur once in a file.
type digitisation struct {
	name       string
	imported   map[passage]*book.Page // nil for a passage that occurs again
	nextMarker map[passage]int        // the first numbered marker after it in the file, or 0 likewise
	atMarker   map[passage]int        // the passages that end at a numbered marker
}

func digitise(name, text string, parsed *book.Book) digitisation {
	d := digitisation{name, map[passage]*book.Page{}, map[passage]int{}, map[passage]int{}}
	for i := range parsed.Pages {
		for _, p := range passages(parsed.Pages[i].Body) {
			setOnce(d.imported, p, &parsed.Pages[i])
		}
	}
	start := 0
	for _, at := range numberedMarker.FindAllStringSubmatchIndex(text, -1) {
		page, _ := strconv.Atoi(text[at[2]:at[3]])
		all := passages(text[start:at[0]])
		for _, p := range all {
			setOnce(d.nextMarker, p, page)
		}
		if len(all) > 0 {
			d.atMarker[all[len(all)-1]] = page
		}
		start = at[1]
	}
	return d
}

// setOnce stores the zero value for a passage that is set a second time.
func setOnce[V any](m map[passage]V, p passage, value V) {
	if _, repeated := m[p]; repeated {
		value = *new(V)
	}
	m[p] = value
}

func passages(text string) (all []passage) {
	words := slices.DeleteFunc(arabic.Fold(text), func(word string) bool { return !arabic.HasLetter(word) })
	for ; len(words) >= len(passage{}); words = words[1:] {
		all = append(all, passage(words))
	}
	return all
}

// followsPrintOf decides from the files' own markers, not from the importer's pages,
// whether two files digitise one print. Headers cannot: many name no edition or the wrong one.
func (d digitisation) followsPrintOf(other digitisation) bool {
	shared, same := 0, 0
	for p, page := range d.atMarker {
		if otherPage := other.nextMarker[p]; otherPage > 0 && d.nextMarker[p] > 0 {
			shared++
			if page == otherPage {
				same++
			}
		}
	}
	return shared >= 5 && 2*same > shared
}

func (t *corpusTotals) compare(one, other digitisation) {
	var a agreement
	for p, x := range one.imported {
		y := other.imported[p]
		if x == nil || y == nil {
			continue
		}
		if x.Printed == 0 {
			x, y = y, x
		}
		switch {
		case x.Printed > 0 && y.Printed > 0:
			a.stated++
			if x.Printed == y.Printed {
				a.samePage++
			}
		case x.Printed > 0 && y.Range.Last > 0:
			a.ranged++
			if y.Range.First <= x.Printed && x.Printed <= y.Range.Last {
				a.contained++
			}
		}
	}
	fmt.Printf("pair %s %s: %s\n", one.name, other.name, a)
	t.pairs++
	t.agreement = agreement{t.stated + a.stated, t.samePage + a.samePage, t.ranged + a.ranged, t.contained + a.contained}
}

func percent(part, whole int) float64 { return 100 * float64(part) / float64(max(whole, 1)) }

func (a agreement) String() string {
	return fmt.Sprintf("same page %.1f%% of %d, within the range %.1f%% of %d", percent(a.samePage, a.stated), a.stated, percent(a.contained, a.ranged), a.ranged)
}

func (t *corpusTotals) report(b *testing.B) {
	slices.Sort(t.rangeWidths)
	placed, medianWidth := t.certain+len(t.rangeWidths), 0
	if len(t.rangeWidths) > 0 {
		medianWidth = t.rangeWidths[len(t.rangeWidths)/2]
	}
	fmt.Printf("%d books, %d words; %d with page markers, and %d more (%d pages) numbered automatically\n", t.books, t.words, t.marked, t.autoNumbered, t.autoPages)
	fmt.Printf("%d pages: %.1f%% with a page, %.1f%% with a page or a range (median width %d)\n", t.pages, percent(t.certain, t.pages), percent(placed, t.pages), medianWidth)
	fmt.Printf("%d pairs: %s\n", t.pairs, t.agreement)
	if percent(placed, t.pages) <= 90 || t.stated > 0 && percent(t.samePage, t.stated) < 95 {
		b.Error("over 90% of pages must have a page or a range, and 95% of passages must agree")
	}
}

// reportLargestAnswers calls every tool with its default arguments, on every book.
func reportLargestAnswers(b *testing.B, files []string) {
	path := filepath.Join(b.TempDir(), "library.db")
	Command{Stdout: io.Discard, Stderr: os.Stderr}.Run(b.Context(), append([]string{"import", "--library", path, "--scope", "lugha"}, files...))
	lib, err := library.Open(b.Context(), path)
	if err != nil {
		b.Fatal(err)
	}
	defer lib.Close()
	handler := server.New(server.Config{Library: lib, Log: slog.Default()})
	largest, calls := map[string]int{}, 0
	call := func(tool, format string, args ...any) {
		calls++
		largest[tool] = max(largest[tool], len(callTool(b, handler, tool, fmt.Sprintf(format, args...))))
	}
	for _, stored := range allBooks(b, lib) {
		var titles []library.Title
		var pages []library.Page
		err := lib.Read(b.Context(), func(v library.View) (err error) {
			if titles, err = v.Descendants(b.Context(), stored.ID, stored.Root(), 100); err == nil {
				pages, err = v.Pages(b.Context(), stored.ID, 1, stored.Pages)
			}
			return err
		})
		if err != nil {
			b.Fatal(err)
		}
		call("shamela_get_toc", `{"book_id":%d}`, stored.ID)
		longest := slices.MaxFunc(pages, func(x, y library.Page) int { return cmp.Compare(len(x.Body)+len(x.Foot), len(y.Body)+len(y.Foot)) })
		call("shamela_get_pages_range", `{"book_id":%d,"start_page_id":%d}`, stored.ID, longest.ID)
		if all := passages(longest.Body); len(all) > 0 {
			call("search_library", `{"scope":"lugha","query":%q}`, all[0][0]+" "+all[0][1])
		}
		slices.SortStableFunc(titles, func(x, y library.Title) int { return (y.LastPage - y.FirstPage) - (x.LastPage - x.FirstPage) })
		for _, title := range titles[:min(len(titles), 3)] {
			call("shamela_get_book_section", `{"book_id":%d,"title_id":%d}`, stored.ID, title.ID)
			call("shamela_get_toc", `{"book_id":%d,"parent_id":%d}`, stored.ID, title.ID)
		}
	}
	fmt.Printf("the largest of %d answers, in bytes: %v\n", calls, largest)
	if slices.Max(slices.Collect(maps.Values(largest))) > 150_000 {
		b.Error("an answer is over 150 KB")
	}
}
