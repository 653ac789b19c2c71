package book

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
)

// Find lists the books in the given files and folders, at any depth, leaving out
// hidden files. A file that is not a book is listed too, and its Read says why. Shamela
// files that share a folder and a card are the volumes of one book, unless they are copies.
func Find(paths []string) []Source {
	f := finder{seen: map[string]bool{}, byCard: map[volumeKey]int{}, openings: map[opening]bool{}}
	for _, path := range paths {
		if !f.walk(filepath.Clean(path)) {
			f.sources = append(f.sources, Source{Path: path, err: errors.New("the folder has no files")})
		}
	}
	for _, source := range f.cardless {
		f.placeCardless(source)
	}
	for _, source := range f.sources {
		slices.SortStableFunc(source.files, compareVolumes)
	}
	return f.sources
}

type finder struct {
	sources  []Source
	seen     map[string]bool   // resolved paths, so that symbolic links cannot loop or repeat a file
	byCard   map[volumeKey]int // index in sources
	openings map[opening]bool
	cardless []Source // files named like volumes, without a card that says of which book
}

type volumeKey struct {
	folder string
	book   identity
}

// opening is how a volume starts. A second file that starts alike is a copy, not another volume.
type opening struct {
	volumeKey
	digest [sha256.Size]byte
}

// walk reports whether there was anything at path but empty folders.
func (f *finder) walk(path string) bool {
	info, err := os.Stat(path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		if f.seen[target] {
			return true
		}
		f.seen[target] = true
	}
	if err == nil && !info.IsDir() {
		f.addFile(Source{Path: path, Size: info.Size(), files: []string{path}})
		return true
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		f.sources = append(f.sources, Source{Path: path, err: withoutPath(err)})
		return true
	}
	found := false
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".") && f.walk(filepath.Join(path, entry.Name())) {
			found = true
		}
	}
	return found
}

func (f *finder) addFile(file Source) {
	head, err := readUpTo(file.Path, headSize)
	var kind format
	if err == nil {
		kind, err = formatOf(head)
	}
	file.err = err
	var export shamelaReader
	if kind == shamela {
		_ = export.readVolume(head, "") // the head is cut off in mid-page, which is an error, but the card before that has been read
	}
	key := volumeKey{filepath.Dir(file.Path), export.card.identity}
	start := opening{key, sha256.Sum256([]byte(export.opening()))}
	isCopy := len(export.pages) > 0 && f.openings[start]
	f.openings[start] = true
	if i, known := f.byCard[key]; known && !isCopy {
		f.sources[i].addVolume(file)
		return
	}
	switch {
	case isCopy:
	case key.book != identity{}:
		f.byCard[key] = len(f.sources)
	case volumeNumber(file.Path) > 0 && strings.HasPrefix(strings.ToLower(filepath.Ext(file.Path)), ".htm"):
		f.cardless = append(f.cardless, file)
		return
	}
	f.sources = append(f.sources, file)
}

// placeCardless adds a numbered file to the one book in its folder. If the file is
// damaged, that book then fails as a whole rather than go in without a volume.
func (f *finder) placeCardless(file Source) {
	var neighbours []int
	for key, i := range f.byCard {
		if key.folder == filepath.Dir(file.Path) {
			neighbours = append(neighbours, i)
		}
	}
	if len(neighbours) == 1 {
		f.sources[neighbours[0]].addVolume(file)
	} else {
		f.sources = append(f.sources, file)
	}
}

func (s *Source) addVolume(file Source) {
	s.Path, s.Size, s.files = filepath.Dir(file.Path), s.Size+file.Size, append(s.files, file.Path)
}

func volumeNumber(path string) int { return arabic.Number(filepath.Base(path)) }

// compareVolumes puts an introduction first, then the numbered volumes, then the rest.
func compareVolumes(a, b string) int {
	rank := func(path string) int {
		if strings.Contains(filepath.Base(path), "مقدمة") {
			return 0
		}
		const last = 1 << 30
		return cmp.Or(volumeNumber(path), last)
	}
	return rank(a) - rank(b)
}
