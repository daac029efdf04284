package store

import (
	"context"
	"errors"
	"runtime"
	"syscall"
	"time"

	"github.com/qssfs/qssfs/meta"
)

// The reaper takes apart what has lost its last reference: orphaned inodes, with
// everything in them, and dead pieces. Each step is a short operation.
const (
	reapInodes = 64
	reapPieces = 8
)

// keep stops anything from being reaped or collected until the returned function is
// called. Whoever copies from a snapshot of the metadata calls it first, and may then
// count anew the pieces and blocks that the snapshot names.
func (s *Store) keep() (release func()) {
	s.kept.Add(1)
	return func() {
		s.kept.Add(-1)
		s.chores.reap.kick()
		s.chores.collect.kick()
	}
}

var errKept = errors.New("a snapshot or clone is being made")

// reclaim is update for a step of the reaper or the collector.
func (s *Store) reclaim(ctx context.Context, step func(*txn) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	defer runtime.Gosched() // let the operations that waited go first
	return s.update(func(t *txn) error {
		if s.kept.Load() > 0 {
			return errKept
		}
		return step(t)
	})
}

func (s *Store) reapInBackground() {
	s.complain("cannot take deleted files apart", s.reap(s.ctx))
}

// reapBriefly does not hold up a close for long: the next mount goes on.
func (s *Store) reapBriefly() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.reap(ctx)
}

// reap goes on until only held orphans are left. Callers take turns, or one would
// destroy the directory that another is emptying.
func (s *Store) reap(ctx context.Context) error {
	select {
	case s.reaping <- struct{}{}:
		defer func() { <-s.reaping }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		inodes, err := inPages(s, meta.KindOrphan, reapInodes, func(orphans []Ino) (int, error) { return s.reapOrphans(ctx, orphans) })
		pieces, pieceErr := inPages(s, meta.KindDeadPiece, reapPieces, func(dead []meta.PieceNo) (int, error) {
			return len(dead), s.reclaim(ctx, func(t *txn) error { return t.reapPieces(dead) })
		})
		if err = errors.Join(err, pieceErr); err != nil || inodes+pieces == 0 {
			return err
		}
	}
}

// inPages hands the numbers of the keys of a kind to take, a page at a time, and sums
// what that returns.
func inPages[N ~uint64](s *Store, kind meta.Kind, pageSize int, take func([]N) (int, error)) (taken int, err error) {
	for keys := meta.All(kind); ; {
		var page []N
		err := s.db.View(func(r meta.Reader) error {
			return r.Scan(keys.From, keys.To, func(key string, _ []byte) bool {
				page = append(page, meta.KeyNumber[N](key))
				return len(page) < pageSize
			})
		})
		if err != nil || len(page) == 0 {
			return taken, err
		}
		n, err := take(page)
		if err != nil {
			return taken, err
		}
		taken, keys = taken+n, keys.After(meta.Key(kind, page[len(page)-1]))
	}
}

func (t *txn) reapPieces(dead []meta.PieceNo) error {
	for _, no := range dead {
		var piece meta.Piece
		found, err := meta.Load(t, meta.Key(meta.KindPiece, no), &piece)
		if err != nil {
			return err
		}
		if t.Delete(meta.Key(meta.KindDeadPiece, no)); found && piece.Refs == 0 {
			t.dropPiece(no, &piece)
		}
	}
	return nil
}

func (s *Store) reapOrphans(ctx context.Context, orphans []Ino) (reaped int, err error) {
	var full, uploads []Ino
	err = s.reclaim(ctx, func(t *txn) error {
		for _, ino := range orphans {
			var obj meta.Object
			if found, err := meta.Load(t, objectKey(ino), &obj); err != nil {
				return err
			} else if !found || obj.Nlink > 0 {
				continue // reaped or linked since the scan
			}
			if obj.IsDir() && obj.Size > 0 {
				full = append(full, ino)
			} else if isUpload(&obj) {
				uploads = append(uploads, ino)
			} else if !s.holds.has(ino) {
				if err := t.destroy(ino); err != nil {
					return err
				}
				reaped++
			}
		}
		return nil
	})
	for i := 0; err == nil && i < len(full); i++ {
		err = s.empty(ctx, full[i])
	}
	for i := 0; err == nil && i < len(uploads); i++ {
		err = s.reclaim(ctx, func(t *txn) error { return t.reapUpload(uploads[i]) })
	}
	return reaped + len(full) + len(uploads), err
}

// destroy deletes an orphan that has no entries, with all else that hangs on it.
func (t *txn) destroy(ino Ino) error {
	n, err := t.edit(ino)
	if err != nil {
		return err
	}
	if n.gone = true; n.Realm == ino {
		t.Delete(meta.Key(meta.KindBucket, ino))
	}
	return eachXattr(t, ino, &n.Object, func(name string, _ []byte) { t.Delete(xattrKey(ino, name)) })
}

// empty unlinks everything below an orphaned directory, deepest first, so that a
// realm's root outlasts all that counts in it.
func (s *Store) empty(ctx context.Context, dir Ino) error {
	for after := uint64(0); ; {
		var page []DirEntry
		err := s.db.View(func(r meta.Reader) (err error) {
			page, err = listPage(r, dir, after, endOfListing, reapInodes)
			return err
		})
		for i := 0; err == nil && i < len(page); i++ {
			if after = page[i].Position; page[i].Type == syscall.S_IFDIR {
				err = s.empty(ctx, page[i].Ino)
			}
		}
		if err != nil || len(page) == 0 {
			return err
		}
		if err := s.reclaim(ctx, func(t *txn) error { return t.unlinkAll(dir, page) }); err != nil {
			return err
		}
	}
}

func (t *txn) unlinkAll(dir Ino, page []DirEntry) error {
	parent, err := t.edit(dir)
	for i := 0; err == nil && i < len(page); i++ {
		var c child
		if c, err = t.child(parent, page[i].Name); err == nil && c.node != nil {
			t.unlink(c)
		}
	}
	return err
}
