package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/cas/s3shelf"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/meta"
)

// The store's subdirectories.
const (
	dbName      = "db"
	journalName = "journal"
	packsName   = "packs"
	cacheName   = "cache" // in place of packsName, when the packs are on S3
)

// backends opens what lies behind the two seams. A test puts its own here.
type backends struct {
	shelf    func(s *Store, create bool) (cas.Shelf, error)
	metadata func(s *Store, create bool) (meta.Backend, error)
}

var configured = backends{shelf: openShelf, metadata: openMetadata}

func (s *Store) remotePacks() bool { return s.cfg.Packs.URL != "" }

func (s *Store) shelfName() string {
	return cmp.Or(s.cfg.Packs.URL, filepath.Join(s.root.Path(), packsName))
}

func (s *Store) has(name string) bool {
	_, err := s.root.Stat(name)
	return err == nil
}

// checkBackends refuses a configuration that is not the one the directory was made
// with. The parts that it names would be missing, which must not pass for damage.
func (s *Store) checkBackends() error {
	var fact string
	switch {
	case s.shared() && s.has(dbName):
		fact = "metadata in its own directory, but store.metadata_db names PostgreSQL"
	case !s.shared() && s.has(machineName):
		fact = "metadata in PostgreSQL, but store.metadata_db does not name it"
	case s.remotePacks() && s.has(packsName):
		fact = "packs in its own directory, but store.packs.url is set"
	case !s.remotePacks() && s.has(cacheName) && !s.has(packsName):
		fact = "packs in S3, but store.packs.url is not set"
	default:
		return nil
	}
	return fmt.Errorf(`%s keeps its %s; give its own configuration, or move it with "qssfs migrate"`, s.root.Path(), fact)
}

func openShelf(s *Store, create bool) (cas.Shelf, error) {
	if s.remotePacks() {
		return s.openS3()
	}
	dir, err := s.subdir(packsName, create)
	if errors.Is(err, fs.ErrNotExist) && s.shared() {
		return nil, fmt.Errorf("none of the packs of the store in %s is in %s; is store.packs.url missing?", s.cfg.MetadataDB, s.root.Path())
	} else if err != nil {
		return nil, err
	}
	return cas.OpenLocalShelf(dir), nil
}

func (s *Store) openS3() (cas.Shelf, error) {
	packs := s.cfg.Packs
	shelf, err := s3shelf.Open(s3shelf.Options{
		URL: packs.URL, Endpoint: packs.Endpoint, Region: packs.Region, OutageTimeout: s.cfg.OutageTimeout, Log: s.log,
	})
	if err != nil {
		return nil, err
	}
	dir, err := s.subdir(cacheName, true)
	if err != nil {
		return nil, errors.Join(err, shelf.Close())
	}
	cached, err := shelf.WithCache(dir, int64(packs.DiskCacheSize))
	if disk.IsFull(err) {
		return shelf, dir.Close()
	} else if err != nil {
		return nil, errors.Join(err, dir.Close(), shelf.Close())
	}
	return cached, nil
}

func openMetadata(s *Store, create bool) (meta.Backend, error) {
	if s.shared() {
		return s.openShared(create)
	}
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
