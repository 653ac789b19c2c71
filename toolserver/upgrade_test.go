package toolserver

import (
	"log/slog"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
	"github.com/caddy-mcpgate/mcpgate/toolserver/server"
)

// Release 53f22d1 made v1-release.db from v1-release.mARkdown. The file was then
// vacuumed with SQLite's smallest page size, to keep it small.
func TestALibraryOfFormat1ServesBeforeAndAfterItsUpgrade(t *testing.T) {
	original := booktest.Read(t, "library/testdata/v1-release.db")
	source := booktest.Read(t, "library/testdata/v1-release.mARkdown")
	folder := t.TempDir()
	t.Chdir(folder)
	path := booktest.Write(t, filepath.Join(folder, "l.db"), original)
	lib, err := library.Open(t.Context(), path)
	harness.Must(t, err)
	defer lib.Close()
	web := httptest.NewServer(server.New(server.Config{Library: lib, Log: slog.Default()}))
	defer web.Close()
	wantResult := func(tool, arguments string, parts ...string) {
		t.Helper()
		result := harness.At(web.Listener.Addr().String()).Send(t, harness.Modern.Call(tool, arguments)).Tool(t)
		harness.WantContains(t, string(result.StructuredContent), parts...)
	}
	wantFound := func(query string, parts ...string) {
		t.Helper()
		wantResult("search_library", `{"scope":"lugha","query":"`+query+`"}`, parts...)
	}
	wantOldBook := func() {
		t.Helper()
		wantFound("مسئول عن", `"printedPage":1`, `"pageNumbering":"unchecked"`, "p. 1 (unchecked)")
		wantFound("يصقله", `"pageId":2`, `"chapterPath":["باب الورق"]`)
		wantFound("تغسل", `"pageId":2`, `"chapterPath":["باب الحبر"]`)
		wantResult("shamela_get_toc", `{"book_id":1,"query":"حبر"}`, `"title_id":2`)
		wantResult("shamela_get_book_section", `{"book_id":1,"title_id":2}`, `"printed_page":2`)
		want(t.Context(), t, "books --library l.db", 0, "Import them again", "Ids: 1\n")
	}

	wantOldBook()
	want(t.Context(), t, "remove --library l.db 2", 1, "nothing was removed")
	if booktest.Read(t, path) != original {
		t.Error("reading the library, or a change that failed, rewrote it")
	}

	booktest.Write(t, "new", booktest.OpenITI("آخر", "# القلم مسؤول"))
	want(t.Context(), t, "import --library l.db --scope lugha new", 0, "added book 2")
	wantOldBook()
	wantFound("مسئول", `"totalMatches":2`)

	booktest.Write(t, "v1-release.mARkdown", source)
	want(t.Context(), t, "import --library l.db --scope lugha v1-release.mARkdown", 0, "replaced book 1")
	wantFound("مسؤول عن", `"pageNumbering":"print"`, `"editor":"محقق الدفتر"`)
	wantFound("المحبرة", `"withPrefix":true`)
	if listed := want(t.Context(), t, "books --library l.db", 0); strings.Contains(listed, "Import them again") {
		t.Error(listed)
	}
}
