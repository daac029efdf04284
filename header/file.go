package header

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/qssfs/qssfs/internal/disk"
)

var (
	// ErrEmpty marks a directory in which a store may be created.
	ErrEmpty = errors.New("the directory is empty and holds no store")
	// ErrNoHeader marks a directory that holds something else.
	ErrNoHeader = errors.New("the directory is not empty and has no " + FileName +
		": it is not a QSST store, and no migration exists")
)

// Read returns the header of the store in dir. It changes nothing.
func Read(dir disk.Dir) (Header, error) {
	f, err := dir.Open(FileName, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return Header{}, explainAbsence(dir)
	}
	if err != nil {
		return Header{}, err
	}
	b := make([]byte, Size+1) // one more shows a file that is too long
	n, err := f.ReadAt(b, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return Header{}, err
	}
	h, err := Parse(b[:n])
	if err != nil {
		return Header{}, fmt.Errorf("%s: %w", filepath.Join(dir.Path(), FileName), err)
	}
	return h, nil
}

// explainAbsence overlooks what a new filesystem holds, and what a crash in
// Write leaves.
func explainAbsence(dir disk.Dir) error {
	names, err := dir.List()
	if err != nil {
		return err
	}
	for _, name := range names {
		if name != "lost+found" && name != FileName+disk.TempSuffix {
			return fmt.Errorf("%s: %w", dir.Path(), ErrNoHeader)
		}
	}
	return fmt.Errorf("%s: %w", dir.Path(), ErrEmpty)
}

// Write durably puts h in dir, unless Read would refuse it. When it is the first
// write of a new store, a crash leaves the directory empty or a store.
func Write(dir disk.Dir, h Header) error {
	b := h.Bytes()
	if _, err := Parse(b); err != nil {
		return err
	}
	return disk.WriteFile(dir, FileName, b)
}
