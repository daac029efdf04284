package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/meta"
)

// Migration says what Migrate did.
type Migration struct {
	Packs   int   `json:"packs"`
	Resumed int   `json:"resumed_packs"` // those of them that an earlier run had copied
	Bytes   int64 `json:"pack_bytes"`
	Records int64 `json:"records"`
}

// MigrationProgress hears how far a stage has come. Its total is zero if unknown.
type MigrationProgress func(stage string, done, total int64)

// The stages of a migration.
const (
	CopyingPacks    = "packs"
	CopyingMetadata = "metadata"
)

// Migrate copies a store to a new one, which may have other backends, and reads
// all of the copy back. The copy cannot be opened until it is whole; if Migrate is
// cut short, the same call goes on from there.
func Migrate(ctx context.Context, from string, fromOpt Options, to string, toOpt Options, progress MigrationProgress) (_ Migration, err error) {
	fromOpt.ReadOnly, fromOpt.manual = true, true
	src, err := Open(from, fromOpt)
	if err != nil {
		return Migration{}, err
	}
	defer func() { err = errors.Join(err, src.Close()) }()
	if _, journal := src.db.Backlog(); journal > 0 {
		return Migration{}, fmt.Errorf("%s has no room to finish its recovery in; free some first", from)
	}
	m := &migration{src: src, progress: progress}
	if err = m.openTarget(to, toOpt); err == nil {
		err = m.run(ctx)
	}
	if m.dst != nil {
		err = errors.Join(err, m.dst.release())
	}
	return m.Migration, err
}

type migration struct {
	Migration
	src, dst *Store // dst is never opened further than its parts
	progress MigrationProgress
	backend  meta.Backend // dst's
	mark     *meta.Mark   // dst's
	ledger   *ledger
}

func (m *migration) openTarget(path string, opt Options) error {
	opt.Create, opt.ReadOnly = true, false
	locked, err := lockRoot(path, opt)
	if err != nil {
		return err
	}
	root, dst := locked.dir, newStore(locked.dir, opt)
	m.dst, dst.closers = dst, []func() error{locked.Close}

	plan := ledgerHead(m.src.db.Store(), opt.Config.Packs.URL)
	if m.ledger, err = openLedger(root, plan); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err == nil {
		dst.closers = append(dst.closers, m.ledger.Close)
	}
	if err := m.claimDirectory(); err != nil {
		return err
	}
	if err := dst.checkBackends(); err != nil {
		return err
	}
	if dst.shelf, err = openShelf(dst, true); err != nil {
		return err
	}
	dst.closers = append(dst.closers, dst.shelf.Close)
	if m.ledger == nil {
		if err := m.requireEmpty(); err != nil {
			return err
		}
		if m.ledger, err = newLedger(root, plan); err != nil {
			return err
		}
		dst.closers = append(dst.closers, m.ledger.Close)
	}
	if m.backend, err = openMetadata(dst, true); err != nil {
		return err
	}
	dst.closers = append(dst.closers, m.backend.Close)
	m.mark, err = dst.readMark()
	return err
}

// claimDirectory takes an empty directory, or one that an earlier run began on.
func (m *migration) claimDirectory() error {
	root := m.dst.root
	hdr, err := header.Read(root)
	if errors.Is(err, header.ErrEmpty) {
		return header.Write(root, m.src.header)
	} else if err != nil {
		return err
	}
	if hdr != m.src.header || m.ledger == nil && (m.dst.has(journalName) || m.dst.has(dbName)) {
		return fmt.Errorf("%s already holds a store", root.Path())
	}
	return nil
}

// requireEmpty also keeps two stores from sharing a backend: each would collect
// what only the other uses.
func (m *migration) requireEmpty() error {
	err := m.dst.shelf.List(func(cas.Digest, int64) error {
		return fmt.Errorf("the destination, %s, already holds packs", m.dst.shelfName())
	})
	if err != nil || !m.dst.shared() {
		return err
	}
	state, _, err := m.dst.peek()
	if state != nil {
		return fmt.Errorf("the destination, %s, already holds a store", m.dst.cfg.MetadataDB)
	}
	return err
}

func (m *migration) run(ctx context.Context) error {
	if state, err := meta.ReadState(m.backend); err != nil {
		return err
	} else if state != nil && (m.mark == nil || m.mark.Store != state.Store) {
		return fmt.Errorf("the destination, %s, already holds a store", m.dst.cfg.MetadataDB)
	} else if state != nil {
		return m.ledger.end() // the last run got as far as the handover
	}

	source := m.src.db.Backend()
	state, err := meta.ReadState(source)
	if err != nil {
		return err
	}
	if err = m.copyPacks(ctx); err == nil {
		err = meta.Mirror(ctx, m.backend, source, func(rows int) {
			m.Records += int64(rows)
			m.progress(CopyingMetadata, m.Records, 0)
		})
	}
	if err = errors.Join(m.requireUnchanged(state), err); err != nil {
		return err
	}
	if _, err := meta.Handover(m.backend, state, m.dst.journalDir); err != nil {
		return err
	}
	return m.ledger.end()
}

// requireUnchanged refuses a copy that another machine's writes have outdated.
func (m *migration) requireUnchanged(before *meta.State) error {
	if err := m.src.db.Advance(); err != nil {
		return err
	}
	now, err := meta.ReadState(m.src.db.Backend())
	if err == nil && (now == nil || *now.Mark() != *before.Mark()) {
		return errors.New("the store was written to while it was copied; stop its writer and run this again, which copies only the difference")
	}
	return err
}
