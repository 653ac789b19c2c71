package book

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
)

// shelve writes files into a new folder and reads what is found there, by name.
func shelve(t *testing.T, files map[string]string) (books map[string]*Book, refused map[string]string) {
	t.Helper()
	folder := t.TempDir()
	for name, text := range files {
		booktest.Write(t, filepath.Join(folder, name), text)
	}
	if err := os.Symlink(folder, filepath.Join(folder, "loop")); err != nil {
		t.Fatal(err)
	}
	books, refused = map[string]*Book{}, map[string]string{}
	for _, source := range Find([]string{folder}) {
		if b, err := source.Read(); err != nil {
			refused[source.Name()] = err.Error()
		} else {
			books[source.Name()] = b
		}
	}
	return books, refused
}

func TestVolumesInAFolderAreOneBook(t *testing.T) {
	books, refused := shelve(t, map[string]string{
		"big/10.htm":                          export("الكبير", "", "١|عاشر"),
		"big/2.HTM":                           export("الكبير", " - جـ ٢", "١|<span class=title>ثان</span>"),
		"big/المقدمة.htm":                     export("الكبير", " - المقدمة", "١|تقديم"),
		"101.htm":                             export("الأول", "", "١|نص"),
		"102.htm":                             export("الثاني", "", "١|نص"),
		"a/b/0001Untitled.Book-ara1.mARkdown": booktest.OpenITI("NODATA", "# نص"),
		".git/config":                         "hidden",
	})
	equal(t, refused, map[string]string{})
	equal(t, len(books), 4)
	equal(t, books["big"].Pages, []Page{{Part: "المقدمة", Printed: 1, Body: "تقديم"}, {Part: "2", Printed: 1, Body: "ثان"}, {Part: "10", Printed: 1, Body: "عاشر"}})
	equal(t, books["big"].Headings, []Heading{{"ثان", 1, 2, true, 0}})
	equal(t, books["102"].Title, "الثاني")
	equal(t, books["0001Untitled.Book-ara1"].Title, "0001Untitled.Book-ara1")
}

func TestACopyIsNoVolumeAndAVolumeGetsNoInventedNumber(t *testing.T) {
	whole := export("الصغير", "", "١|نص")
	books, _ := shelve(t, map[string]string{
		"small.htm": whole, "small (1).htm": strings.ReplaceAll(whole, "\n", "\r\n"),
		"big/الكتاب.htm": export("الكبير", "", "١|نص"), "big/المقدمة.htm": export("الكبير", "", "١|تقديم"),
	})
	equal(t, books["small"], mustParse(t, whole))
	equal(t, books["small (1)"], mustParse(t, whole))
	equal(t, books["big"].Pages, []Page{{Part: "المقدمة", Printed: 1, Body: "تقديم"}, {Part: "الكتاب", Printed: 1, Body: "نص"}})
}

func TestWhatIsNoBookIsRefusedWithTheReason(t *testing.T) {
	whole := export("الكبير", "", "١|نص طويل")
	cases := map[string]struct{ text, reason string }{
		"empty":        {"\uFEFF\n", "no text"},
		"notes":        {"# Notes\n#META# is a tag", "neither OpenITI"},
		"page":         {"<html><p>نص</p></html>", "div.PageText"},
		"only-a-card":  {export("الصغير", ""), "no text"},
		"only-markup":  {booktest.OpenITI("كتاب", "# PageV01P001 ms1"), "no text"},
		"open-header":  {"######OpenITI#\n#META# bk: كتاب\n# نص", headerEnd},
		"windows-1256": {booktest.OpenITI("x", "# \xe4\xd5"), "line 4: it is not UTF-8"},
		"utf-16":       {"\xff\xfe#\x00#\x00", "UTF-8"},
		"cut":          {strings.Split(whole, "طويل")[0], "middle of a page"},
	}
	files := map[string]string{"damaged/001.htm": whole, "damaged/002.htm": ""}
	for name, c := range cases {
		files[name] = c.text
	}
	books, refused := shelve(t, files)
	equal(t, len(books), 0)
	equal(t, refused["damaged"], "volume 002.htm: "+errNoPages.Error())
	for name, c := range cases {
		if !strings.Contains(refused[name], c.reason) {
			t.Errorf("%s: got %q, want %q in it", name, refused[name], c.reason)
		}
	}
}

func TestMissingPathsAndEmptyFoldersAreRefused(t *testing.T) {
	sources := Find([]string{filepath.Join(t.TempDir(), "missing"), t.TempDir()})
	equal(t, len(sources), 2)
	for _, source := range sources {
		if _, err := source.Read(); err == nil {
			t.Errorf("%s was read", source.Path)
		}
	}
}
