package toolserver

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/caddy-mcpgate/mcpgate/toolserver/book"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

func (c Command) importBooks(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("import", flag.ContinueOnError)
	path := libraryFlag(flags)
	var scopes []string
	flags.Func("scope", "", func(scope string) error {
		if !slices.Contains(library.Scopes, scope) {
			return errors.New("it must be one of: " + strings.Join(library.Scopes, ", "))
		}
		scopes = append(scopes, scope)
		return nil
	})
	paths, err := parseFlags(flags, args)
	switch {
	case err != nil:
		return err
	case *path == "":
		return usagef("import needs --library FILE")
	case len(scopes) == 0:
		return usagef("import needs at least one --scope")
	case len(paths) == 0:
		return usagef("import needs a file or a folder of books")
	}
	// The library may lie in the folder of books.
	sources := slices.DeleteFunc(book.Find(paths), func(s book.Source) bool { return absolute(s.Path) == absolute(*path) })
	if len(sources) == 0 {
		return usagef("import needs a file or a folder of books, other than the library")
	}
	run := importRun{Command: c, path: *path, scopes: scopes, bar: newBar(c.Stderr, sources)}
	return run.all(ctx, sources)
}

type importRun struct {
	Command
	path    string
	scopes  []string
	bar     *progressbar.ProgressBar
	library *library.Library // opened for the first book, so that a run that finds no book creates no file
}

// all imports the sources. It skips one that is not a book, and stops if the library fails.
func (r *importRun) all(ctx context.Context, sources []book.Source) (err error) {
	defer func() {
		_ = r.bar.Clear()
		if r.library != nil {
			err = errors.Join(err, r.library.Close())
		}
	}()
	refused := 0
	done := make(chan struct{})
	defer close(done)
	for read := range readAhead(sources, done) {
		source := read.source
		if read.err != nil {
			refused++
			r.report(r.Stderr, "not imported: %s: %v\n", source.Path, read.err)
		} else if err := r.put(ctx, source, read.book); err != nil {
			r.report(r.Stderr, "stopped at %s: the books before it are in the library, and nothing of this one\n", source.Path)
			return errors.Join(err, ctx.Err())
		}
		_ = r.bar.Add64(source.Size)
	}
	if refused > 0 {
		return fmt.Errorf("%d imported, %d not imported", len(sources)-refused, refused)
	}
	return nil
}

type reading struct {
	source book.Source
	book   *book.Book
	err    error
}

// readAhead parses the next book while the previous one is being stored, so at most two are in memory.
func readAhead(sources []book.Source, done <-chan struct{}) <-chan reading {
	readings := make(chan reading)
	go func() {
		defer close(readings)
		for _, source := range sources {
			b, err := source.Read()
			select {
			case readings <- reading{source, b, err}:
			case <-done:
				return
			}
		}
	}()
	return readings
}

func (r *importRun) put(ctx context.Context, source book.Source, b *book.Book) (err error) {
	if r.library == nil {
		if r.library, err = library.Create(ctx, r.path); err != nil {
			return err
		}
	}
	id, replaced, err := r.library.Put(ctx, b, library.Origin{Name: source.Name(), Path: absolute(source.FirstFile())}, r.scopes)
	if err != nil {
		return err
	}
	verb := "added"
	if replaced {
		verb = "replaced"
	}
	r.report(r.Stdout, "%s book %d (pages: %d, titles: %d): %s\n", verb, id, len(b.Pages), len(b.Headings), b.Title)
	return nil
}

// report writes a line where the bar was. The bar returns with its next step.
func (r *importRun) report(to io.Writer, format string, args ...any) {
	_ = r.bar.Clear()
	say(to, format, args...)
}

// newBar counts bytes, and shows only on a terminal.
func newBar(to io.Writer, sources []book.Source) *progressbar.ProgressBar {
	var total int64
	for _, source := range sources {
		total += source.Size
	}
	file, isFile := to.(*os.File)
	if !isFile || !term.IsTerminal(int(file.Fd())) {
		to = io.Discard
	}
	return progressbar.NewOptions64(max(total, 1),
		progressbar.OptionSetWriter(to), progressbar.OptionSetDescription("importing"), progressbar.OptionShowBytes(true),
		progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish(), progressbar.OptionSetWidth(25))
}

func absolute(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}
