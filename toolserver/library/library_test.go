package library

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddy-mcpgate/mcpgate/toolserver/book"
	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// create names its file with characters that mean something in a URI.
func create(t *testing.T) (*Library, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "my #1 100%? مكتبة.db")
	l, err := Create(t.Context(), path)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l, path
}

func bookOf(title string, bodies ...string) *book.Book {
	b := &book.Book{Title: title}
	for _, body := range bodies {
		body, foot, _ := strings.Cut(body, "|")
		b.Pages = append(b.Pages, book.Page{Body: body, Foot: foot})
	}
	return b
}

func put(t *testing.T, l *Library, b *book.Book, scopes ...string) {
	t.Helper()
	_, _, err := l.Put(t.Context(), b, Origin{Name: b.Title}, scopes)
	must(t, err)
}

func TestABookImportedAgainKeepsItsID(t *testing.T) {
	l, _ := create(t)
	for i, c := range []struct {
		title    string // and perhaps "/author"
		from     Origin
		id       int
		replaced bool
	}{
		{"أ", Origin{"a", "/x/a"}, 1, false},
		{"ب", Origin{"a", "/y/a"}, 2, false},      // another book in a file of the same name
		{"أ", Origin{"b", "/x/b"}, 3, false},      // another edition
		{"أ", Origin{"a", "/z/a"}, 1, true},       // moved
		{"ج", Origin{"a", "/y/a"}, 2, true},       // its title corrected
		{"أ/زيد", Origin{"b", "/x/b"}, 3, true},   // its author corrected
		{"أ/زيد", Origin{"x", "/x/b"}, 3, true},   // now the first volume in a folder
		{"أ/عمرو", Origin{"x", "/y/x"}, 4, false}, // another author's book of that title
		{"د/بكر", Origin{"x", "/y/x"}, 5, false},  // another book saved over that file
	} {
		b := bookOf("", "نص")
		b.Title, b.Author, _ = strings.Cut(c.title, "/")
		id, replaced, err := l.Put(t.Context(), b, c.from, []string{"lugha"})
		if id != c.id || replaced != c.replaced || err != nil {
			t.Errorf("import %d: id %d, replaced %t, %v", i+1, id, replaced, err)
		}
	}
}

func TestReplacingLeavesNothingOfTheOldBook(t *testing.T) {
	l, _ := create(t)
	old := bookOf("أ", "قديم", "قديم")
	old.Headings = []book.Heading{{Text: "باب", Level: 1, Page: 2}}
	put(t, l, old, "lugha", "tafsir")
	put(t, l, bookOf("ب", "قديم"), "lugha")
	put(t, l, bookOf("أ", "جديد"), "lugha", "lugha")
	wantPages(t, search(t, l, "قديم", "lugha"), "2/1")
	wantPages(t, search(t, l, "جديد", "lugha"), "1/1")
	if found := search(t, l, "جديد", "tafsir"); found.Books+found.Total != 0 {
		t.Errorf("the old scope has %+v", found)
	}
	if err := l.Read(t.Context(), func(v View) error { _, err := v.Title(t.Context(), 1, 1); return err }); !errors.Is(err, ErrNotFound) {
		t.Errorf("the old title gives %v", err)
	}
}

// endsAfter is a context that ends once it has been looked at often enough, so at any chosen step of a job.
type endsAfter struct {
	context.Context
	looks chan struct{}
	end   func()
}

func (c endsAfter) Done() <-chan struct{} {
	select {
	case c.looks <- struct{}{}:
	default:
		c.end()
	}
	return c.Context.Done()
}

func TestAnInterruptedImportLeavesTheOldBook(t *testing.T) {
	l, _ := create(t)
	put(t, l, bookOf("أ", "قديم"), "lugha")
	for looks := 0; ; looks += 3 {
		ctx, cancel := context.WithCancel(t.Context())
		_, _, err := l.Put(endsAfter{ctx, make(chan struct{}, looks), cancel}, bookOf("أ", "جديد", "جديد"), Origin{Name: "أ"}, []string{"lugha"})
		cancel()
		if err == nil {
			wantPages(t, search(t, l, "جديد", "lugha"), "1/1", "1/2")
			if looks < 10 {
				t.Errorf("the import looked at its context only %d times", looks)
			}
			return
		}
		wantPages(t, search(t, l, "قديم", "lugha"), "1/1")
		wantPages(t, search(t, l, "جديد", "lugha"))
	}
}

func TestSections(t *testing.T) {
	b := bookOf("أ", slices.Repeat([]string{"نص"}, 9)...)
	b.Headings = []book.Heading{
		{Level: 2, Page: 1, AtTop: true},
		{Level: 1, Page: 2, AtTop: true},
		{Level: 3, Page: 2},
		{Level: 2, Page: 2},
		{Level: 3, Page: 4},
		{Level: 2, Page: 6, AtTop: true},
		{Level: 1, Page: 7},
	}
	var got []string
	for _, title := range outline(b) {
		got = append(got, fmt.Sprintf("%d: %d-%d %t", title.Parent, title.FirstPage, title.LastPage, title.HasChildren()))
	}
	want := []string{"0: 1-1 false", "0: 2-7 true", "2: 2-2 false", "2: 2-5 true", "4: 4-5 false", "2: 6-7 false", "0: 7-9 false"}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestFormatVersion1StillOpens(t *testing.T) {
	l, err := Open(t.Context(), "testdata/v1.db")
	must(t, err)
	defer l.Close()
	found := search(t, l, "تحمل الحبر", "lugha")
	wantPages(t, found, "1/2")
	if hit := found.Hits[0]; hit.Book.Titles != 3 || *hit.Page.Printed != 2 || !reflect.DeepEqual(hit.Book.Scopes, []string{"lugha"}) {
		t.Errorf("got %+v", hit)
	}
}

func TestOtherFilesAreRefusedAndLeftAlone(t *testing.T) {
	altered := func(statement string) string {
		path := booktest.Write(t, filepath.Join(t.TempDir(), "library.db"), booktest.Read(t, "testdata/v1.db"))
		db, err := sql.Open("sqlite", path)
		must(t, err)
		_, err = db.ExecContext(t.Context(), statement)
		must(t, errors.Join(err, db.Close()))
		return path
	}
	for reason, path := range map[string]string{
		"format version 3":         altered("PRAGMA user_version = 3"),
		"not a toolserver library": altered("PRAGMA application_id = 0"),
		"not a database":           booktest.Write(t, filepath.Join(t.TempDir(), "book"), booktest.OpenITI("كتاب", "# نص")),
	} {
		before := booktest.Read(t, path)
		for _, open := range []func(context.Context, string) (*Library, error){Open, Create} {
			if _, err := open(t.Context(), path); err == nil || !strings.Contains(err.Error(), reason) {
				t.Errorf("got %v, want %q", err, reason)
			}
		}
		if booktest.Read(t, path) != before {
			t.Errorf("%s: the file was changed", reason)
		}
	}
}

func TestEndingTheContextStopsARunningQuery(t *testing.T) {
	l, _ := create(t)
	ctx, cancel := context.WithCancel(t.Context())
	err := l.Read(ctx, func(v View) error {
		time.AfterFunc(20*time.Millisecond, cancel)
		// One early row, then a long time without any: the shape of a search that matches little.
		_, err := v.queryIntegers(ctx, `WITH RECURSIVE long(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM long WHERE n < 30000000)
			SELECT n FROM long WHERE n < 2 OR n = 29999999 AND json('the query ran on')`)
		return err
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestCreateNamesAMissingFolder(t *testing.T) {
	_, err := Create(t.Context(), filepath.Join(t.TempDir(), "absent", "books.db"))
	if !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
