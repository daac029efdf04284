package meta

import (
	"context"
	"errors"
	"time"

	"github.com/dgraph-io/badger/v4"
)

const (
	// badgerCrowded is how many tables level 0 gathers before they are merged. At four
	// times as many, Apply waits for that.
	badgerCrowded = 8
	// badgerQuiet is the pause in writing after which deleted keys are cleared out.
	badgerQuiet = 3 * time.Second
	// badgerQuickCompaction is the size of a database that Close may compact.
	badgerQuickCompaction = 32 << 20
)

// upkeep keeps the tree in shape. It sleeps for as long as nothing is written.
func (b *badgerBackend) upkeep(ctx context.Context) {
	var quiet <-chan time.Time
	for {
		paused := false
		select {
		case <-ctx.Done():
			return
		case <-quiet:
			paused = true
		case <-b.applied:
			quiet = time.After(badgerQuiet)
		}
		b.tending.Lock()
		b.writing.Lock()
		err := b.adoptFlushed()
		b.writing.Unlock()
		if err == nil && paused && b.littered() {
			err = b.compact(ctx)
		} else if err == nil && len(b.levels()[0]) >= badgerCrowded {
			err = b.merge(ctx, false)
		}
		b.tending.Unlock()
		b.report(err)
	}
}

func (b *badgerBackend) report(err error) {
	if err != nil && !errors.Is(err, context.Canceled) {
		b.opt.Log.Warn("the database is not being compacted", "error", err)
	}
}

// levels returns tables that stay open while b.tending is held.
func (b *badgerBackend) levels() (levels badgerLevels) {
	b.viewing.RLock()
	defer b.viewing.RUnlock()
	if b.view != nil {
		levels = b.view.levels
	}
	return levels
}

// littered reports whether enough was deleted to pay for rewriting the rest.
func (b *badgerBackend) littered() bool {
	keys := int64(4000)
	for _, t := range b.levels().all() {
		keys += t.count
	}
	return b.deleted.Load() > keys/4
}

func (b *badgerBackend) Verify(ctx context.Context) error {
	b.tending.Lock()
	defer b.tending.Unlock()
	_, damage := b.dir.manifest()
	for _, open := range b.levels().all() {
		t, err := b.dir.openTable(open.id) // as the next mount will
		if err == nil {
			for i := 0; err == nil && i < len(t.placeSums); i++ {
				_, err = t.block(i)
			}
			t.close()
		}
		if damage = errors.Join(damage, err); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return damage
}

func (b *badgerBackend) Compact(ctx context.Context) error {
	if b.opt.ReadOnly {
		return badger.ErrReadOnlyTxn
	}
	b.tending.Lock()
	defer b.tending.Unlock()
	return b.compact(ctx)
}

// compact merges the memtable and every level into one.
func (b *badgerBackend) compact(ctx context.Context) error {
	deleted := b.deleted.Load()
	err := b.reopen(func() error { return nil })
	if err == nil {
		err = b.merge(ctx, true)
	}
	if err == nil {
		b.deleted.Add(-deleted)
	}
	return err
}

// merge empties level 0, and brings the other levels into shape, or empties them too.
func (b *badgerBackend) merge(ctx context.Context, all bool) (err error) {
	for round, done := 0, false; !done && err == nil; round++ {
		m := newBadgerMerge(b.dir, b.levels())
		if round == 0 { // or it might never catch up
			err = m.pushTop(ctx)
		}
		if err == nil {
			done, err = m.pushExcess(ctx, all)
		}
		if err == nil && len(m.replaced) > 0 {
			err = b.reopen(m.install)
		}
		err = errors.Join(err, m.close())
	}
	return err
}

// reopen flushes the memtable, and runs meanwhile with Badger closed. Readers go on.
func (b *badgerBackend) reopen(meanwhile func() error) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.failed != nil {
		return b.failed
	}
	if err := b.dir.roomForTable(); err != nil {
		return err
	}
	if b.failed = b.shut(); b.failed == nil {
		// Whichever manifest a failure leaves is good.
		err := meanwhile()
		b.failed = b.open()
		return errors.Join(err, b.failed)
	}
	return b.failed
}
