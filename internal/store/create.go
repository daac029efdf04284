package store

import (
	"crypto/rand"
	"errors"
	"os"
	"syscall"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

// Init makes a store of a directory that is missing or empty, and leaves one that is
// there as it is. It joins a shared store as a reader, so beside any writer.
func Init(path string, opt Options) error {
	opt.Create, opt.ReadOnly, opt.manual = true, true, true
	s, err := Open(path, opt)
	if opt.ReadOnly = false; IsAbsent(err) || errors.Is(err, meta.ErrNoTables) {
		s, err = Open(path, opt)
	}
	if err != nil {
		return err
	}
	return s.Close()
}

// create makes the metadata, unless an earlier try got that far, and then the journal.
func (s *Store) create(backend meta.Backend, state *meta.State) (*meta.State, *meta.Mark, error) {
	segments, err := meta.Segments(s.journalDir)
	if err != nil {
		return nil, nil, err
	}
	if len(segments) > 0 || state != nil && state.Checkpoint > 0 {
		return nil, nil, codec.Corruptf("the journal has lost its mark")
	}
	if state == nil {
		var id cas.StoreID
		_, _ = rand.Read(id[:]) // never fails
		if state, err = meta.Format(backend, s.header, id, s.firstRecords); err != nil {
			return nil, nil, err
		}
	}
	if err := s.root.Sync(); err != nil { // for the database's directory
		return nil, nil, err
	}
	mark := meta.Mark{Store: state.Store, Journal: state.Journal}
	return state, &mark, meta.WriteMark(s.journalDir, mark)
}

func (s *Store) firstRecords(tx *meta.Tx) {
	now := meta.TimeOf(s.header.Created)
	dir := func(ino Ino, perm uint32, realm Ino) {
		tx.Put(meta.Key(meta.KindObject, ino), &meta.Object{
			Mode: syscall.S_IFDIR | perm, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Nlink: 1,
			Atime: now, Mtime: now, Ctime: now, Btime: now, Parent: Root, Realm: realm, Serial: firstPosition,
		})
	}
	dir(Root, 0o755, 0)
	dir(snapshotsIno, 0o555, snapshotsIno)
	dir(uploadsIno, 0o700, 0)
	tx.Put(meta.Key(meta.KindBucket, snapshotsIno), &meta.Bucket{Ctime: now.Sec, Name: SnapshotsName, Policy: meta.Frozen})
	tx.Put(meta.TotalsKey, &meta.Totals{NextIno: firstIno, NextPiece: 1, Inodes: 3})
	tx.Put(meta.PackTotalsKey, &meta.PackTotals{})
}
