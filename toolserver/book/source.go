package book

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxFileSize = 256 << 20 // a book is held in memory while it is imported
	headSize    = 32 << 10  // enough to tell the format, and to hold a Shamela card
)

var (
	errNotABook = errors.New("it is neither OpenITI mARkdown (which starts with " + openITIMagic + ") nor a Shamela HTML export, in UTF-8")
	errNotUTF8  = errors.New("it is not UTF-8 text; save it as UTF-8")
	errUTF16    = errors.New("it is UTF-16 text, which Windows calls Unicode; save it as UTF-8")
)

// extensions are not part of a book's name. OpenITI changes them as the editing of a text goes on.
var extensions = []string{".markdown", ".completed", ".inprogress", ".txt", ".htm", ".html"}

// Source is where one book is: a file, or the volumes in a folder.
type Source struct {
	Path  string // the file, or the folder
	Size  int64  // in bytes, of all its files
	files []string
	err   error // why it cannot be read, if that is already known
}

// Name is the name of the file or folder, without an extension.
func (s Source) Name() string { return nameOf(s.Path) }

// FirstFile tells books apart where Path cannot: two may keep their volumes in one folder.
func (s Source) FirstFile() string {
	if len(s.files) == 0 {
		return s.Path
	}
	return s.files[0]
}

func nameOf(path string) string {
	if absolute, err := filepath.Abs(path); err == nil { // "." has a name too
		path = absolute
	}
	name := filepath.Base(path)
	if ext := filepath.Ext(name); slices.Contains(extensions, strings.ToLower(ext)) {
		return strings.TrimSuffix(name, ext)
	}
	return name
}

// Read parses the book. A title, author or year of death that the file lacks is taken from its name.
func (s Source) Read() (*Book, error) {
	b, err := s.parse()
	if err != nil {
		return nil, err
	}
	b.fillFromName(s.Name())
	return b, nil
}

func (s Source) parse() (*Book, error) {
	if s.err != nil {
		return nil, s.err
	}
	if len(s.files) == 1 {
		text, err := readText(s.files[0])
		if err != nil {
			return nil, err
		}
		return Parse(text)
	}
	var export shamelaReader
	for _, file := range s.files {
		text, err := readText(file)
		if err == nil {
			err = export.readVolume(text, cmp.Or(volumeName(volumeNumber(file)), oneLine(strings.ToValidUTF8(nameOf(file), "?"))))
		}
		if err != nil {
			return nil, fmt.Errorf("volume %s: %w", filepath.Base(file), err)
		}
	}
	return export.book()
}

// Parse reads a book of one file, in either format.
func Parse(text string) (*Book, error) {
	switch format, err := formatOf(text); format {
	case openITI:
		return parseOpenITI(text)
	case shamela:
		var export shamelaReader
		if err := export.readVolume(text, ""); err != nil {
			return nil, err
		}
		return export.book()
	default:
		return nil, err
	}
}

type format int

const (
	openITI format = iota + 1
	shamela
)

// formatOf tells the format from the start of a file, whose name may say nothing.
func formatOf(head string) (format, error) {
	// Both formats start with an ASCII character, which UTF-16 writes with a zero byte.
	for _, start := range []string{"\xFF\xFE", "\xFE\xFF", "#\x00", "\x00#", "<\x00", "\x00<"} {
		if strings.HasPrefix(head, start) {
			return 0, errUTF16
		}
	}
	switch head = strings.TrimLeftFunc(head, isBlank); {
	case head == "":
		return 0, errNoText
	case strings.HasPrefix(head, openITIMagic), strings.HasPrefix(head, metaPrefix):
		return openITI, nil
	case strings.HasPrefix(head, "<"):
		return shamela, nil
	}
	return 0, errNotABook
}

func readText(path string) (string, error) {
	data, err := readUpTo(path, maxFileSize)
	if err != nil {
		return "", err
	}
	number := 0
	for line := range strings.Lines(data) {
		if number++; !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", fmt.Errorf("line %d: %w", number, errNotUTF8)
		}
	}
	return data, nil
}

// readUpTo reads the start of a file that is no larger than a book may be.
func readUpTo(path string, limit int64) (string, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return "", withoutPath(err)
	case !info.Mode().IsRegular():
		return "", errors.New("it is not a regular file")
	case info.Size() > maxFileSize:
		return "", fmt.Errorf("it is larger than %d MiB", maxFileSize>>20)
	}
	file, err := os.Open(path)
	if err != nil {
		return "", withoutPath(err)
	}
	defer func() { _ = file.Close() }()
	var text strings.Builder
	text.Grow(int(min(limit, info.Size())))
	_, err = io.Copy(&text, io.LimitReader(file, limit))
	return text.String(), withoutPath(err)
}

// withoutPath drops the path from an error, since the caller names the source.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
