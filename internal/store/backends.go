package store

import (
	"path/filepath"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/meta"
)

// The store's subdirectories.
const (
	dbName      = "db"
	journalName = "journal"
	packsName   = "packs"
)

// backends opens what lies behind the two seams. A test puts its own here.
type backends struct {
	shelf    func(s *Store, create bool) (cas.Shelf, error)
	metadata func(s *Store, create bool) (meta.Backend, error)
}

var configured = backends{shelf: openShelf, metadata: openMetadata}

func openShelf(s *Store, create bool) (cas.Shelf, error) {
	dir, err := s.subdir(packsName, create)
	if err != nil {
		return nil, err
	}
	return cas.OpenLocalShelf(dir), nil
}

func openMetadata(s *Store, create bool) (meta.Backend, error) {
	return meta.OpenBadger(filepath.Join(s.root.Path(), dbName), meta.BadgerOptions{
		Create:     create,
		ReadOnly:   s.readOnly,
		Sync:       s.cfg.Durability.Flush() != disk.NoFlush,
		CacheBytes: int64(s.cfg.CacheSize / 4),
		Log:        s.log,
	})
}

func (s *Store) subdir(name string, create bool) (disk.Dir, error) {
	if create {
		return disk.MakeSub(s.root, name)
	}
	return s.root.Sub(name)
}
