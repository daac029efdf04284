package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"runtime"
	"slices"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/outage"
	"github.com/qssfs/qssfs/meta"
)

// Options say how to open a store.
type Options struct {
	Config config.Store
	// Create makes a store of a directory that is missing or empty: the one that
	// a shared database holds, or else, unless ReadOnly, a new one.
	Create bool
	// ReadOnly changes nothing in a store that was closed cleanly. Any other is
	// recovered first.
	ReadOnly bool
	Log      *slog.Logger

	manual    bool // nothing runs in the background unless it is called
	repairing bool // the notes of a repair do not keep it shut
	// seize, if not nil, lets a directory that has no claim on its packs make one.
	seize func() error
	// excludeOthers, if not nil, must succeed before a ReadOnly opening recovers.
	excludeOthers func() error
}

// Open opens the store at path, and recovers it if need be.
func Open(path string, opt Options) (*Store, error) {
	root, err := lockRoot(path, opt)
	if err != nil {
		return nil, err
	}
	opt.excludeOthers = root.excludeOthers
	s, err := openOn(root.dir, configured, opt)
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	s.closers = slices.Insert(s.closers, 0, root.Close)
	return s, nil
}

// openOn opens the store in root, which stays the caller's to close.
func openOn(root disk.Dir, with backends, opt Options) (*Store, error) {
	s := newStore(root, opt)
	err := s.open(with, opt)
	if err == nil {
		return s, nil
	}
	if err = errors.Join(err, s.release()); !opt.ReadOnly || !errors.Is(err, meta.ErrUnclean) {
		return nil, err
	}
	if opt.excludeOthers != nil {
		if err := opt.excludeOthers(); err != nil {
			return nil, err
		}
	}
	recovering := opt
	recovering.ReadOnly, recovering.Create, recovering.manual = false, false, true
	if s, err = openOn(root, with, recovering); err != nil {
		return nil, err
	}
	if s.recoveryIsKept() {
		if err := s.Close(); err != nil {
			return nil, err
		}
		s = newStore(root, opt)
		if err := s.open(with, opt); err != nil {
			return nil, errors.Join(err, s.release())
		}
		return s, nil
	}
	s.readOnly = true // the disk is too full to finish: serve what was replayed
	return s, nil
}

// recoveryIsKept reports whether recovery could leave the journal empty.
func (s *Store) recoveryIsKept() bool {
	_, journal := s.db.Backlog()
	return journal == 0
}

func newStore(root disk.Dir, opt Options) *Store {
	s := &Store{
		cfg: opt.Config, log: opt.Log, root: root, readOnly: opt.ReadOnly, opened: time.Now().UnixNano(),
		reaping: make(chan struct{}, 1),
		workers: make(chan struct{}, min(runtime.NumCPU()+4, 16)),
		pieces: otter.Must(&otter.Options[meta.PieceNo, meta.Extents]{
			MaximumWeight: uint64(opt.Config.CacheSize / 16),
			Executor:      func(tidy func()) { tidy() }, // cheaper than the goroutine that it would start
			Weigher:       func(_ meta.PieceNo, es meta.Extents) uint32 { return uint32(64 * (len(es) + 2)) },
		}),
	}
	if s.log == nil {
		s.log = slog.New(slog.DiscardHandler)
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.chores = s.newChores()
	s.space = &space{dir: root, full: s.chores.collect.kick}
	return s
}

func (s *Store) open(with backends, opt Options) error {
	joined, err := s.join(opt.Create)
	if err != nil {
		return err
	}
	if err := s.readHeader(opt.Create); err != nil {
		return err
	}
	if s.has(repairName) && !opt.repairing {
		return errRepairCutShort
	}
	if !s.readOnly {
		s.closers = append(s.closers, s.space.close)
		if err := s.space.open(); err != nil {
			return err
		}
	}
	mark, err := s.openParts(with, joined)
	if err != nil {
		return err
	}
	if err := s.checkLabel(); err != nil {
		return err
	}
	if err := s.claimPacks(opt.seize); err != nil {
		return err
	}
	if err := s.recover(mark); err != nil {
		return err
	}
	if s.shared() && !s.readOnly && s.recoveryIsKept() {
		if err := s.db.Handover(); err != nil {
			return err
		}
	}
	if !s.readOnly && !opt.manual {
		s.startChores()
	}
	if s.Following() && !opt.manual {
		s.background.Go(s.follow)
	}
	return nil
}

// readHeader decides between creating and opening. The header is the first thing
// that a new store gets, so a crash never leaves a directory that is refused.
func (s *Store) readHeader(create bool) (err error) {
	s.header, err = header.Read(s.root)
	if errors.Is(err, header.ErrEmpty) && create && !s.readOnly {
		s.header = header.New(uint8(s.cfg.Hash.Width), time.Now())
		err = header.Write(s.root, s.header)
	}
	if err != nil {
		return err
	}
	if s.width = cas.Width(s.header.Width); s.cfg.Hash.Set && s.cfg.Hash.Width != int(s.width) {
		s.log.Warn("store.hash.width is ignored: the store's header decides", "configured", s.cfg.Hash.Width, "header", s.width)
	}
	return nil
}

// openParts opens the journal's directory, the shelf and the metadata, finishing
// the store's creation if that is due, and returns the journal's mark. A store that
// was joined exists already, whatever this directory holds.
func (s *Store) openParts(with backends, joined bool) (*meta.Mark, error) {
	mark, err := s.readMark()
	if err != nil {
		return nil, err
	}
	creating := mark == nil && !joined
	if creating && s.readOnly {
		return nil, meta.ErrUnclean
	}
	if s.shelf, err = with.shelf(s, creating); err != nil {
		return nil, err
	}
	s.closers = append(s.closers, s.shelf.Close)
	if creating {
		// The mark is made before the first pack, so with packs about it was lost.
		errNotEmpty := codec.Corruptf("the store has packs, but its journal is gone")
		if s.remotePacks() && !s.has(dbName) {
			errNotEmpty = fmt.Errorf("%s already holds packs, and %s is not their store", s.shelfName(), s.root.Path())
		}
		if err := s.shelf.List(func(cas.Digest, int64) error { return errNotEmpty }); err != nil {
			return nil, err
		}
	}
	backend, err := with.metadata(s, creating)
	for disk.IsFull(err) && s.space.spare(0) {
		backend, err = with.metadata(s, creating)
	}
	if err != nil {
		return nil, err
	}
	state, err := meta.ReadState(backend)
	if err == nil && creating {
		state, mark, err = s.create(backend, state)
	} else if joined && state != nil && (mark == nil || mark.Journal != state.Journal) {
		mark, err = s.succeed(backend, state, mark)
	}
	if err == nil {
		err = s.admit(backend, state, mark)
	}
	if err != nil {
		return nil, errors.Join(err, backend.Close())
	}
	s.db = meta.NewDB(backend, *state, s.width)
	s.closers = append(s.closers, s.db.Close)
	return mark, nil
}

// readMark returns nil if the store has no journal.
func (s *Store) readMark() (_ *meta.Mark, err error) {
	if s.journalDir, err = s.subdir(journalName, !s.readOnly); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, s.journalDir.Close)
	// A process that was killed may have made names that are not yet durable.
	if !s.readOnly {
		if err := errors.Join(s.root.Sync(), s.journalDir.Sync()); err != nil {
			return nil, err
		}
	}
	return meta.ReadMark(s.journalDir)
}

// admit checks that the header, the journal and the metadata are of one store and one time.
func (s *Store) admit(backend meta.Backend, state *meta.State, mark *meta.Mark) error {
	if state == nil {
		return codec.Corruptf("the metadata is empty")
	}
	inside, err := backend.Get(header.Key)
	if err != nil {
		return err
	}
	if _, err := header.Parse(inside); errors.Is(err, codec.ErrNewer) {
		return err
	}
	if !bytes.Equal(inside, s.header.Bytes()) {
		return codec.Corruptf("%s differs from the header in the metadata", header.FileName)
	}
	return state.Admit(mark)
}

// checkLabel refuses a shelf that is not this store's, and labels a new one.
func (s *Store) checkLabel() error {
	label := s.label()
	digest := cas.DigestOf(label)
	if _, err := cas.Origin(s.shelf).ReadAt(digest, make([]byte, 1), 0); errors.Is(err, outage.ErrUnavailable) {
		return err
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil // whatever else is wrong with it is for check to find
	}
	totals, err := loadPackTotals(current{s.db})
	if err != nil {
		return err
	}
	errOurs, foreign := errors.New("found a pack of ours"), false
	err = s.shelf.List(func(id cas.Digest, size int64) error {
		toc, err := cas.ReadTOC(cas.Shelved{Shelf: s.shelf, Digest: id}, size)
		if err == nil && toc.Store == s.db.Store() {
			return errOurs
		}
		foreign = foreign || err == nil
		return nil
	})
	switch {
	case err != nil && !errors.Is(err, errOurs):
		return err
	case err == nil && (foreign || totals.Packs > 0):
		return fmt.Errorf("none of the packs belongs to this metadata (store %s); is the right disk mounted?", s.db.Store())
	case s.readOnly:
		return nil
	}
	return s.shelf.Put(label, digest)
}
