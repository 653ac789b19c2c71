package toolserver

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

// want runs a command line, which must end with code and say every one of parts. It returns standard output.
func want(ctx context.Context, t *testing.T, line string, code int, parts ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	if got := (Command{"v1.2.3", &stdout, &stderr}).Run(ctx, strings.Fields(line)); got != code {
		t.Errorf("%s: exit code %d, want %d: %s", line, got, code, &stderr)
	}
	harness.WantContains(t, stdout.String()+stderr.String(), parts...)
	return stdout.String()
}

func TestCommandLines(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, c := range []struct {
		line string
		code int
		says string
	}{
		{"--version", 0, "toolserver v1.2.3"},
		{"import --help", 0, "--scope S"},
		{"", 2, "a command is required"},
		{"sevre", 2, `unknown command "sevre"`},
		{"serve books.db", 2, "named with --library"},
		{"serve --library=", 2, "must name a file"},
		{"serve --listen 8081", 2, "a host and a port"},
		{"import --scope lugha a", 2, "needs --library"},
		{"import --library l.db a", 2, "at least one --scope"},
		{"import --library l.db --scope fiqh a", 2, "one of: hadith-primary"},
		{"import --library l.db --scope lugha", 2, "a file or a folder"},
		{"import --library l.db --scope lugha -- -a --json", 1, "not imported: --json: no such file"},
		{"remove 1", 2, "needs --library"},
		{"remove --library l.db", 2, "needs the id of a book"},
		{"remove --library l.db first", 2, `"first" is not the id of a book`},
		{"remove --library l.db 1", 1, "no such file"},
		{"books", 2, "needs --library"},
		{"books --library l.db", 1, "no such file"},
	} {
		want(t.Context(), t, c.line, c.code, c.says)
	}
	if left, err := os.ReadDir("."); len(left) > 0 || err != nil {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestImportGoesOnAfterAFileThatIsNotABook(t *testing.T) {
	t.Chdir(t.TempDir())
	booktest.Write(t, "shelf/a", booktest.OpenITI("الأول", "# نص"))
	booktest.Write(t, "shelf/b.txt", "a shopping list")
	booktest.Write(t, "shelf/c", booktest.OpenITI("الثاني", "### | باب\n# نص PageV01P001 نص"))
	want(t.Context(), t, "import shelf --library shelf/l.db --scope lugha --scope seerah", 1,
		"added book 1", "not imported: "+filepath.Join("shelf", "b.txt")+": it is neither", "added book 2", "2 imported, 1 not imported")

	harness.Must(t, os.Remove("shelf/b.txt"))
	harness.Must(t, os.Rename("shelf/a", "shelf/a.mARkdown"))
	want(t.Context(), t, "import --library shelf/l.db --scope tafsir shelf", 0, "replaced book 1", "replaced book 2")
	want(t.Context(), t, "books --library shelf/l.db", 0, "2   2      1       -     tafsir  الثاني\n")

	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	want(interrupted, t, "import --library shelf/l.db --scope lugha shelf", 130, "interrupted")
	books := harness.Decode[[]library.Book](t, want(t.Context(), t, "books --json --library shelf/l.db", 0))
	if len(books) != 2 || books[0].Title != "الأول" || strings.Join(books[0].Scopes, " ") != "tafsir" {
		t.Errorf("got %+v", books)
	}
}

func TestRemoveIsAllOrNothingAndNeverFreesAnID(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"a", "b", "c"} {
		booktest.Write(t, "shelf/"+name, booktest.OpenITI("كتاب "+name, "# نص"))
	}
	want(t.Context(), t, "import --library l.db --scope lugha shelf", 0, "added book 3")
	want(t.Context(), t, "remove --library l.db 1 9", 1, "book 9: not found, so nothing was removed")
	want(t.Context(), t, "remove --library l.db 3 1 3", 0, "removed book 1: كتاب a\nremoved book 3: كتاب c\n")
	books := harness.Decode[[]library.Book](t, want(t.Context(), t, "books --json --library l.db", 0))
	if len(books) != 1 || books[0].ID != 2 {
		t.Errorf("got %+v", books)
	}
	want(t.Context(), t, "import --library l.db --scope lugha shelf/c", 0, "added book 4")
}
