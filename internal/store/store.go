// Package store is the engine. It owns names, files and their content, and what
// keeps them safe: flushing, recovery, collection and checking. Front ends only
// translate to it.
//
// Locks are taken in this order: Store.adoption; Store.writing; a file's; Store.adding;
// the pin table's gate; the metadata's own, inside update and view; then the leaves,
// which guard one table each.
package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/lane"
	"github.com/qssfs/qssfs/internal/outage"
	"github.com/qssfs/qssfs/meta"
)

// Ino is an inode number.
type Ino = meta.Ino

// The inodes that every store has.
const (
	Root         Ino = 1
	snapshotsIno Ino = 2 // SnapshotsName in the root, which does not list it
	uploadsIno   Ino = 3 // unfinished multipart uploads; it has no name
	firstIno     Ino = 16
)

// SnapshotsName is the top-level directory where snapshots appear.
const SnapshotsName = "_snapshots"

// Store is an open store. Its methods are safe for concurrent use.
type Store struct {
	cfg      config.Store
	log      *slog.Logger
	header   header.Header
	width    cas.Width
	readOnly bool
	opened   int64 // Unix nanoseconds

	root, journalDir disk.Dir
	shelf            cas.Shelf
	db               *meta.DB
	packer           *cas.Packer
	reader           *cas.Reader
	pieces           *otter.Cache[meta.PieceNo, meta.Extents]
	places           placeCache
	space            *space
	closers          []func() error // run last to first

	txn      txn // the operation under way, or the last
	adoption adoption
	writing  sync.RWMutex // shared by each write; see stilled
	files    fileTable
	holds    holdTable
	pins     pinTable
	adding   sync.Mutex // keeps one batch's new blocks together in their pack
	hashing  lane.Lane
	workers  chan struct{} // one token for each batch under way
	reaping  chan struct{} // holds a token while the reaper runs
	buffered atomic.Int64  // the memory of all writers' buffers
	streams  atomic.Int64  // handles that are reading ahead
	kept     atomic.Int64  // see keep

	ctx        context.Context // ends when the store closes
	stop       context.CancelFunc
	background sync.WaitGroup
	chores     chores
	collector  collector
	copier     copier

	watcher  atomic.Pointer[func(Change)]
	failure  atomic.Pointer[error]
	counters counters
}

// Header returns the header that the store was created with.
func (s *Store) Header() header.Header { return s.header }

// ReadOnly reports whether the store was opened for reading only.
func (s *Store) ReadOnly() bool { return s.readOnly }

// DropCache gives up the content that is cached in memory, as an idle process should.
func (s *Store) DropCache() { s.reader.DropCache() }

// fail turns the store read-only for good, unless trying again can cure err. It
// returns err.
func (s *Store) fail(err error) error {
	switch {
	case err == nil:
	case disk.IsFull(err):
		s.space.exhausted()
	case errors.Is(err, outage.ErrUnavailable):
		s.space.outage.Store(&err)
		s.chores.retry.kick()
	case s.failure.CompareAndSwap(nil, &err):
		s.log.Error("the store is now read-only; mount it again once the cause is mended", "cause", err)
	}
	return err
}

// failed returns why the store turned read-only, if it has.
func (s *Store) failed() error {
	if cause := s.failure.Load(); cause != nil {
		return fmt.Errorf("the store turned read-only: %w", *cause)
	}
	return nil
}

// Close commits what is buffered, makes everything durable, and lets go of the
// store. The caller's other calls must have returned.
func (s *Store) Close() error {
	s.stop()
	s.background.Wait()
	var err error
	if !s.readOnly {
		err = s.settle()
	}
	return errors.Join(err, s.release())
}

// settle leaves nothing for the next mount to recover, if the disk has room for that.
func (s *Store) settle() error {
	err := s.flushFiles()
	s.holds.clear()
	if err = errors.Join(err, s.Sync()); err != nil {
		return err
	}
	s.reapBriefly()
	s.copyBriefly()
	if err = s.publish(); err == nil {
		err = s.checkpoint()
	}
	if disk.IsFull(err) {
		return s.Sync()
	}
	return err
}

func (s *Store) release() error {
	s.stop()
	var err error
	for i := len(s.closers) - 1; i >= 0; i-- {
		err = errors.Join(err, s.closers[i]())
	}
	s.closers = nil
	return err
}
