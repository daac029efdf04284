package store

import (
	"errors"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/meta"
)

// recover replays the journal, takes over the packs that it left open, and ends
// with a checkpoint. On a full disk it goes on without one.
func (s *Store) recover(mark *meta.Mark) (err error) {
	if s.Following() && s.journalDir == nil {
		return s.startPacks()
	}
	if s.readOnly {
		if segments, err := meta.Segments(s.journalDir); err != nil {
			return err
		} else if len(segments) > 0 {
			return meta.ErrUnclean
		}
		return s.startPacks()
	}
	salvage, err := cas.NewSalvage(s.journalDir, s.width)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, salvage.Close()) }()
	if err := s.db.Recover(s.journalDir, *mark, salvage, s.space.spare); err != nil {
		return err
	}
	if err := s.startPacks(); err != nil {
		return err
	}
	if err := s.packer.Resume(salvage, s.awaitsPack); err != nil {
		return err
	}
	if err = s.publish(); err == nil {
		err = s.checkpoint()
	}
	if disk.IsFull(err) {
		return s.Sync()
	}
	return err
}

func (s *Store) startPacks() error {
	totals, err := loadPackTotals(current{s.db})
	if err != nil {
		return err
	}
	s.packer = cas.NewPacker(cas.PackerOptions{
		Dir: s.journalDir, Shelf: s.shelf, Store: s.db.Store(), Width: s.width, Next: totals.Last + 1,
		Record: s.recordPack, Failed: func(err error) { _ = s.fail(err) },
	})
	s.closers = append(s.closers, s.packer.Close)
	s.reader = cas.NewReader(cas.ReaderOptions{
		Shelf: s.shelf, Packer: s.packer, Width: s.width, Pack: s.publishedPack, CacheBytes: s.frameCacheBytes(),
	})
	s.closers = append(s.closers, func() error { s.DropCache(); return nil })
	return nil
}

func (s *Store) frameCacheBytes() int {
	if s.shared() { // whose rows take half of the caches, and not a quarter
		return int(s.cfg.CacheSize / 8 * 3)
	}
	return int(s.cfg.CacheSize / 8 * 5)
}

// awaitsPack reports whether blocks name a pack that is not yet recorded.
func (s *Store) awaitsPack(no cas.PackNo) (awaited bool, err error) {
	if pack, err := s.publishedPack(no); pack != nil || err != nil {
		return false, err
	}
	err = s.db.View(func(r meta.Reader) (err error) {
		awaited, err = meta.Load(r, meta.Key(meta.KindPackUse, no), new(meta.PackUse))
		return err
	})
	return awaited, err
}
