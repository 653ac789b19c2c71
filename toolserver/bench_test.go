//go:build unix

package toolserver

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
	"github.com/caddy-mcpgate/mcpgate/toolserver/book"
	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
	"github.com/caddy-mcpgate/mcpgate/toolserver/server"
)

const commonWords = "الله من في عن قال ما لا على بن ان صلى عليه وسلم رسول له او ولا ثم به كان اذا الى حتى عنه ابي فقال"

var benchQueries = []struct{ name, query string }{
	{"rare phrase", "إنما الأعمال بالنيات"},
	{"absent word", "حاسوب"},
	{"common word", "الله"},
	{"common phrase", "قال رسول الله صلى الله عليه وسلم"},
	{"common words, no phrase", "في من عن الله"},
	{"common pairs, no phrase", "رسول الله صلى الله عليه وسلم قال رسول الله عليه وسلم"},
	{"26 common words", commonWords},
	{"rare words, no phrase", "بالنيات الهجرة الأعمال"},
}

// BenchmarkShelf imports some books again and again, then calls the tools through the HTTP
// handler. It takes the books from -corpus, or else from booktest:
//
//	go test ./toolserver -run '^$' -bench Shelf -benchtime 200x -timeout 1h -corpus /path/to/texts
func BenchmarkShelf(b *testing.B) {
	for _, pages := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(pages), func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "library.db")
			importShelf(b, path, pages)
			books := library.Follow(b.Context(), path, slog.New(slog.DiscardHandler))
			b.Cleanup(func() { _ = books.Close() })
			handler := server.New(server.Config{Library: books, Log: slog.Default()})
			b.Run("mixed queries", func(b *testing.B) {
				queries := drawQueries(b)
				benchCall(b, handler, "search_library", func(i int) string { return `{"scope":"tafsir","query":"` + queries[i%len(queries)] + `"}` })
			})
			for _, q := range benchQueries {
				b.Run(q.name, func(b *testing.B) {
					benchCall(b, handler, "search_library", func(int) string { return `{"scope":"tafsir","query":"` + q.query + `"}` })
				})
			}
			b.Run("common word, small scope", func(b *testing.B) {
				benchCall(b, handler, "search_library", func(int) string { return `{"scope":"lugha","query":"الله"}` })
			})
			b.Run("20 pages", func(b *testing.B) {
				long := slices.DeleteFunc(allBooks(b, books), func(stored library.Book) bool { return stored.Pages < 20 })
				benchCall(b, handler, "shamela_get_pages_range", func(i int) string {
					stored := long[i%len(long)]
					return fmt.Sprintf(`{"book_id":%d,"start_page_id":%d,"count":20}`, stored.ID, 1+i*37%(stored.Pages-19))
				})
			})
		})
	}
}

func shelfFiles(b *testing.B) []string {
	if *corpusFolder != "" {
		return textsIn(*corpusFolder)
	}
	if files := booktest.Real(b); len(files) > 0 {
		return files
	}
	return booktest.Files(b)
}

// drawQueries takes runs of one to eight words from the books, and shuffles every third so that it needs both passes.
func drawQueries(b *testing.B) (queries []string) {
	var words []string
	for _, source := range book.Find(shelfFiles(b)) {
		parsed, err := source.Read()
		if err != nil {
			b.Fatal(err)
		}
		for _, page := range parsed.Pages {
			words = append(words, arabic.Fold(page.Body)...)
		}
	}
	words = slices.DeleteFunc(words, func(word string) bool { return !arabic.HasLetter(word) })
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 1000 {
		run := slices.Clone(words[random.IntN(len(words)-8):][:1+i%8])
		if i%3 == 0 {
			random.Shuffle(len(run), func(i, j int) { run[i], run[j] = run[j], run[i] })
		}
		queries = append(queries, strings.Join(run, " "))
	}
	return queries
}

// importShelf prints its own figures, since a benchmark with sub-benchmarks reports none.
func importShelf(b *testing.B, path string, pages int) {
	files, shelf := shelfFiles(b), b.TempDir()
	var size int64
	total := 0
	for round := 0; total < pages; round++ {
		for _, source := range book.Find(files) {
			parsed, err := source.Read()
			if err != nil {
				b.Fatal(err)
			}
			booktest.Write(b, filepath.Join(shelf, fmt.Sprint(round), fmt.Sprint(round, "-", source.Name())), booktest.Read(b, source.Path))
			total, size = total+len(parsed.Pages), size+source.Size
		}
	}
	runtime.GC()
	watch := startStopwatch()
	run := Command{Stdout: io.Discard, Stderr: os.Stderr}.Run
	code := run(b.Context(), []string{"import", "--library", path, "--scope", "tafsir", shelf})
	wall, cpu := watch()
	if code != 0 || run(b.Context(), []string{"import", "--library", path, "--scope", "lugha", files[0]}) != 0 {
		b.Fatal("the import failed")
	}
	stored, err := os.Stat(path)
	if err != nil {
		b.Fatal(err)
	}
	megabytes := float64(size) / 1e6
	fmt.Printf("import: %d pages, %.0f MB, %.2f MB/s, %.2f MB per CPU second, peak RSS %d MB, library %d MB\n",
		total, megabytes, megabytes/wall.Seconds(), megabytes/cpu.Seconds(), peakMemory()/1e6, stored.Size()/1e6)
}

func allBooks(b *testing.B, books server.Reader) (all []library.Book) {
	err := books.Read(b.Context(), func(v library.View) (err error) {
		all, err = v.Books(b.Context(), 0, math.MaxInt32)
		return err
	})
	if err != nil {
		b.Fatal(err)
	}
	return all
}

// callTool returns the body of the response to a call, which must succeed.
func callTool(b *testing.B, handler http.Handler, tool, arguments string) []byte {
	request := httptest.NewRequest(http.MethodPost, "/mcp", strings.NewReader(
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"`+tool+`","arguments":`+arguments+`}}`))
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, request)
	if !bytes.Contains(response.Body.Bytes(), []byte("structuredContent")) {
		b.Fatal(response.Body)
	}
	return response.Body.Bytes()
}

// benchCall reports CPU time too, which a busy machine disturbs less.
func benchCall(b *testing.B, handler http.Handler, tool string, arguments func(i int) string) {
	var walls, cpus []time.Duration
	for i := 0; b.Loop(); i++ {
		watch := startStopwatch()
		callTool(b, handler, tool, arguments(i))
		wall, cpu := watch()
		walls, cpus = append(walls, wall), append(cpus, cpu)
	}
	b.ReportMetric(percentile(walls, 50), "p50-ms")
	b.ReportMetric(percentile(walls, 95), "p95-ms")
	b.ReportMetric(percentile(cpus, 50), "p50-cpu-ms")
	b.ReportMetric(percentile(cpus, 95), "p95-cpu-ms")
}

func percentile(times []time.Duration, p int) float64 {
	slices.Sort(times)
	return times[len(times)*p/100].Seconds() * 1000
}

func resourceUsage() (usage syscall.Rusage) {
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a bad argument
	return usage
}

// peakMemory is the most that the process has had resident, in bytes, SQLite's own memory included.
func peakMemory() int {
	if runtime.GOOS == "darwin" {
		return int(resourceUsage().Maxrss)
	}
	return int(resourceUsage().Maxrss) * 1024
}

func startStopwatch() func() (wall, cpu time.Duration) {
	cpuTime := func() time.Duration {
		usage := resourceUsage()
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	start, startCPU := time.Now(), cpuTime()
	return func() (time.Duration, time.Duration) { return time.Since(start), cpuTime() - startCPU }
}
