package store

import (
	"bytes"
	"fmt"
	"os"
	"slices"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/disk"
)

// ledgerName is the file that marks a migration as unfinished.
const ledgerName = "migration"

// ledger is a head, and then the digests of the packs that were copied and
// read back. It is not flushed: losing its end only means reading those again.
type ledger struct {
	disk.File
	dir      disk.Dir
	size     int64
	verified map[cas.Digest]bool // by earlier runs
}

// ledgerHead names the store and where its packs go. Only the first run finds that
// place empty, so a later one must not be led to another store's.
func ledgerHead(store cas.StoreID, packsURL string) []byte {
	return append(append(store[:], packsURL...), 0)
}

func newLedger(dir disk.Dir, head []byte) (*ledger, error) {
	if err := disk.WriteFile(dir, ledgerName, head); err != nil {
		return nil, err
	}
	return openLedger(dir, head)
}

func openLedger(dir disk.Dir, head []byte) (*ledger, error) {
	data, err := disk.ReadFile(dir, ledgerName)
	if err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(data, head) {
		return nil, fmt.Errorf("%s holds part of another store, or was begun with another store.packs.url", dir.Path())
	}
	l := &ledger{dir: dir, size: int64(len(head)), verified: map[cas.Digest]bool{}}
	for id := range slices.Chunk(data[len(head):], len(cas.Digest{})) {
		if len(id) == len(cas.Digest{}) {
			l.verified[cas.Digest(id)], l.size = true, l.size+int64(len(id))
		}
	}
	l.File, err = dir.Open(ledgerName, os.O_WRONLY)
	return l, err
}

func (l *ledger) add(id cas.Digest) error {
	n, err := l.WriteAt(id[:], l.size)
	l.size += int64(n)
	return err
}

func (l *ledger) end() error {
	if err := l.dir.Remove(ledgerName); err != nil {
		return err
	}
	return l.dir.Sync()
}
