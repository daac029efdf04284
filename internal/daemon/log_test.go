package daemon

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLogIsBoundedAndKeepsTheNewest(t *testing.T) {
	saved, err := unix.Dup(unix.Stderr)
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	var w logWriter
	err = w.moveTo(filepath.Join(dir, "log"))
	for i := range 3*8 + 1 {
		_, failed := w.Write(bytes.Repeat([]byte{byte(i)}, maxLogBytes/8))
		err = errors.Join(err, failed)
	}
	if err = errors.Join(err, unix.Dup3(saved, unix.Stderr, 0), unix.Close(saved)); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]struct{ first, size int }{"log": {24, maxLogBytes / 8}, "log.1": {16, maxLogBytes}} {
		if got, err := os.ReadFile(filepath.Join(dir, name)); len(got) != want.size || int(got[0]) != want.first {
			t.Errorf("%s has %d bytes (%v), want %+v", name, len(got), err, want)
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 2 {
		t.Errorf("the directory holds %v", entries)
	}
}
