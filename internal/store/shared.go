package store

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/cas/s3shelf"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/meta"
)

// machineName is the file that holds the directory's random name, under which it
// takes the lease. It also shows that the metadata is not in the directory.
const machineName = "machine"

// FollowInterval is how often a machine that only reads looks for the writer's commits.
const FollowInterval = time.Second

// shared reports whether other machines can reach the metadata. The directory is
// then only a journal, which may be lost with this one.
func (s *Store) shared() bool { return s.cfg.MetadataDB.IsPostgres() }

// Following reports whether another machine may change the store. Watch does not
// tell of that, so nothing may be cached for much longer than FollowInterval.
func (s *Store) Following() bool { return s.readOnly && s.shared() }

func (s *Store) postgresOptions() meta.PostgresOptions {
	return meta.PostgresOptions{
		URL: string(s.cfg.MetadataDB), Name: s.cfg.MetadataDB.String(),
		CacheBytes: int64(s.cfg.CacheSize / 2), OutageTimeout: s.cfg.OutageTimeout, Log: s.log,
	}
}

// join makes sure that the directory and the configured backends belong together,
// before either is changed, and reports whether a shared database holds the store.
func (s *Store) join(create bool) (joined bool, err error) {
	own, err := header.Read(s.root)
	blank := errors.Is(err, header.ErrEmpty)
	switch {
	case err != nil && (!blank || !create):
		return false, nil // readHeader has the word on that
	case s.has(ledgerName):
		return false, fmt.Errorf(`%s is an unfinished migration; run "qssfs migrate" again`, s.root.Path())
	}
	if err := s.checkBackends(); err != nil || !s.shared() {
		return false, err
	}
	state, theirs, err := s.peek()
	if err != nil {
		return false, err
	}
	switch parsed, err := header.Parse(theirs); {
	case errors.Is(err, codec.ErrNewer):
		return false, err
	case state != nil && blank && err != nil:
		return false, codec.Corruptf("the header in %s: %v", s.cfg.MetadataDB, err)
	case state != nil && blank:
		return true, header.Write(s.root, parsed)
	}
	return state != nil, s.belongsTo(state, bytes.Equal(own.Bytes(), theirs), create && !s.readOnly)
}

func (s *Store) belongsTo(state *meta.State, sameHeader, create bool) error {
	mark, err := s.peekMark()
	switch {
	case err != nil:
		return err
	case state == nil && mark != nil:
		return fmt.Errorf("%s belongs to store %s, but %s holds no store; is the configuration the right one?", s.root.Path(), mark.Store, s.cfg.MetadataDB)
	case state == nil && !create:
		return fmt.Errorf("%s %w", s.cfg.MetadataDB, meta.ErrNoTables)
	case state != nil && (mark == nil && !sameHeader || mark != nil && mark.Store != state.Store):
		return fmt.Errorf("%s holds store %s, but %s belongs to another; use an empty directory", s.cfg.MetadataDB, state.Store, s.root.Path())
	}
	return nil
}

// peek returns the database's state and header, or nothing if it is empty.
func (s *Store) peek() (state *meta.State, hdr []byte, err error) {
	db, err := meta.FollowPostgres(s.postgresOptions())
	if errors.Is(err, meta.ErrNoTables) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if state, err = meta.ReadState(db); state != nil {
		hdr, err = db.Get(header.Key)
	}
	if state != nil || err != nil {
		return state, hdr, err
	}
	if empty, err := meta.IsEmpty(db); empty || err != nil {
		return nil, nil, err
	}
	return nil, nil, fmt.Errorf("%s holds only part of a store, as an unfinished migration leaves", s.cfg.MetadataDB)
}

func (s *Store) peekMark() (*meta.Mark, error) {
	dir, err := s.root.Sub(journalName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	mark, err := meta.ReadMark(dir)
	return mark, errors.Join(err, dir.Close())
}

func (s *Store) openShared(create bool) (meta.Backend, error) {
	lease := meta.Lease{Time: s.cfg.LeaseTime}
	name, err := disk.ReadFile(s.root, machineName)
	if errors.Is(err, fs.ErrNotExist) {
		name = []byte(rand.Text())
		err = disk.WriteFile(s.root, machineName, name)
	}
	if err != nil {
		return nil, err
	}
	if s.readOnly {
		return meta.FollowPostgres(s.postgresOptions())
	}
	// A copy of the directory, on another host or beside it, is another machine.
	host, _ := os.Hostname() // an empty one will do
	lease.Machine = fmt.Sprintf("%s %q %q", name, host, s.root.Path())
	lease.Holder = fmt.Sprintf("%s (pid %d, %s)", host, os.Getpid(), s.root.Path())
	return meta.OpenPostgres(s.postgresOptions(), lease, create)
}

// succeed returns the mark to go on from when the last writer was not this
// directory's journal, which must then never be replayed.
func (s *Store) succeed(backend meta.Backend, state *meta.State, old *meta.Mark) (*meta.Mark, error) {
	if old != nil && old.Checkpoint > state.Checkpoint {
		return nil, codec.Corruptf("%s has gone back to record %d, after it held %d", s.cfg.MetadataDB, state.Checkpoint, old.Checkpoint)
	}
	if s.readOnly {
		s.journalDir = nil // there is nothing in it to recover
		return state.Mark(), nil
	}
	segments, err := meta.Segments(s.journalDir)
	switch {
	case err != nil:
		return nil, err
	case old == nil && len(segments) > 0:
		return nil, codec.Corruptf("the journal has lost its mark")
	}
	// A machine that cannot reach the packs must not void the journal of one that can.
	s.db = meta.NewDB(backend, *state, s.width)
	if err := s.checkLabel(); err != nil {
		return nil, err
	}
	if len(segments) > 0 {
		s.log.Warn("another machine has written since this one did; what this one had not synced is dropped")
	}
	return meta.Handover(backend, state, s.journalDir)
}

// removePack deletes a pack that the caller has found to be unused. A writer that
// was paused past its lease would take its successor's packs for unused, so it
// first commits, which only the holder of the lease can.
func (s *Store) removePack(id cas.Digest) error {
	if s.shared() {
		if err := s.db.Backend().Apply(maps.All(map[string][]byte{})); err != nil {
			return s.fail(err)
		}
	}
	err := s.shelf.Remove(id)
	if errors.Is(err, s3shelf.ErrSuperseded) {
		return s.fail(err)
	}
	return err
}

// follow keeps a machine that only reads up to date.
func (s *Store) follow() {
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(FollowInterval):
			_ = s.db.Advance() // the backend logs an outage, and reads meet it
		}
	}
}
