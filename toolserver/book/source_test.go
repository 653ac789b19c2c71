package book

import (
	"encoding/binary"
	"errors"
	"path/filepath"
	"testing"
	"unicode/utf16"

	"github.com/caddy-mcpgate/mcpgate/toolserver/booktest"
)

func readFile(t *testing.T, name, text string) (*Book, error) {
	t.Helper()
	return Find([]string{booktest.Write(t, filepath.Join(t.TempDir(), name), text)})[0].Read()
}

func TestTheFileNameGivesWhatTheHeaderLacks(t *testing.T) {
	b, err := readFile(t, "0412IbnWarraq.Qalam.JK000001-ara1.mARkdown", booktest.OpenITI("القلم", "# نص"))
	if err != nil || b.Title != "القلم" || b.Author != "Ibn Warraq" || b.Died != 412 {
		t.Errorf("got %+v, %v", b, err)
	}
}

func TestAUTF16FileIsRefusedWithTheRemedy(t *testing.T) {
	for _, text := range []string{booktest.OpenITI("كتاب", "# نص"), shamelaSample} {
		for _, bom := range []string{"", "\uFEFF"} {
			var little, big []byte
			for _, unit := range utf16.Encode([]rune(bom + text)) {
				little, big = binary.LittleEndian.AppendUint16(little, unit), binary.BigEndian.AppendUint16(big, unit)
			}
			for _, saved := range [][]byte{little, big} {
				if _, err := readFile(t, "book.txt", string(saved)); !errors.Is(err, errUTF16) {
					t.Errorf("a file that starts with %q gave %v", saved[:4], err)
				}
			}
		}
	}
}
