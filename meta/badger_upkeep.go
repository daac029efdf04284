package meta

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/dgraph-io/badger/v4"
)

const (
	// badgerCrowded is how many tables level 0 gathers before compactors run.
	badgerCrowded = 8
	// badgerQuiet is the pause in writing after which deleted keys are cleared out.
	badgerQuiet = 3 * time.Second
	// badgerTrust is how long a verification covers a compaction.
	badgerTrust = time.Hour
	// badgerVerifyRate bounds, in bytes a second, what verifying costs a database that is being read.
	badgerVerifyRate = 2 << 20
	// badgerQuickCompaction is the size of a database that Close may compact.
	badgerQuickCompaction = 32 << 20
	// badgerPatience is how long a reopening waits for readers.
	badgerPatience = time.Second
)

var errBadgerBusy = errors.New("a scan is still under way")

// upkeep keeps the tree in shape. It sleeps for as long as nothing is written.
func (b *badgerBackend) upkeep(ctx context.Context) {
	tend := func(job func(context.Context) error) {
		b.tending.Lock()
		defer b.tending.Unlock()
		b.report(job(ctx))
	}
	tend(b.verifyRest)
	verified := time.Now()
	var quiet <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.doubted:
			b.tending.Lock()
			_ = b.verifyRest(ctx) // reads and checks name the damage
			b.tending.Unlock()
		case <-quiet:
			if b.littered() {
				tend(b.compact)
			}
		case <-b.applied:
			if b.crowded() {
				if time.Since(verified) > badgerTrust {
					tend(b.verify)
					verified = time.Now()
				}
				tend(b.work)
			}
			quiet = time.After(badgerQuiet)
		}
	}
}

// doubtAgain has the tables verified anew, before they are next read, once the last
// time is long enough ago: a table can rot while it is open. Its caller holds b.using.
func (b *badgerBackend) doubtAgain() {
	if time.Since(b.opened) < time.Duration(b.doubtAt.Load()) || !b.tending.TryLock() {
		return
	}
	defer b.tending.Unlock()
	b.doubt()
	select {
	case b.doubted <- struct{}{}:
	default:
	}
}

func (b *badgerBackend) doubt() {
	tables, trust := b.db.Tables(), time.Second
	for _, table := range tables {
		trust += time.Duration(table.OnDiskSize) * time.Second / badgerVerifyRate
	}
	b.tables.distrust(b.dir, tables)
	b.doubtAt.Store(int64(time.Since(b.opened) + trust))
}

// crowded reports whether compactors should run. Starting them stops every reader for
// a moment, so a copy that is under way is given the chance to end first.
func (b *badgerBackend) crowded() bool {
	limit := badgerCrowded
	if _, held := b.oldestRead(); held {
		limit *= 3
	}
	levels := b.levels()
	return len(levels) > 0 && levels[0].NumTables >= limit
}

func (b *badgerBackend) report(err error) {
	if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, errBadgerBusy) {
		b.opt.Log.Warn("the database is not being compacted", "error", err)
	}
}

func (b *badgerBackend) levels() []badger.LevelInfo {
	if b.use() != nil {
		return nil
	}
	defer b.using.RUnlock()
	return b.db.Levels()
}

func (b *badgerBackend) tableList() []badger.TableInfo {
	if b.use() != nil {
		return nil
	}
	defer b.using.RUnlock()
	return b.db.Tables()
}

func (b *badgerBackend) size() (bytes int64) {
	for _, level := range b.levels() {
		bytes += level.Size
	}
	return bytes
}

// littered reports whether enough was deleted to pay for rewriting the rest.
func (b *badgerBackend) littered() bool {
	keys := int64(4000)
	for _, table := range b.tableList() {
		keys += int64(table.KeyCount)
	}
	return b.deleted.Load() > keys/4
}

// exclude takes b.writing and b.using, without making writers or new readers wait for
// old readers.
func (b *badgerBackend) exclude(ctx context.Context) bool {
	for waited := time.Duration(0); ; {
		if b.writing.Lock(); b.using.TryLock() {
			return true
		}
		if b.writing.Unlock(); ctx.Err() != nil || waited > badgerPatience {
			return false
		}
		start := time.Now()
		time.Sleep(200 * time.Microsecond)
		waited += time.Since(start)
	}
}

// reopen also flushes the memtable, lets old versions go, and unmaps the tables.
func (b *badgerBackend) reopen(ctx context.Context, compactors int) error {
	if !b.exclude(ctx) {
		return errBadgerBusy
	}
	defer b.writing.Unlock()
	defer b.using.Unlock()
	if b.failed != nil {
		return b.failed
	}
	if err := b.dir.roomForTable(); err != nil {
		return err
	}
	err := b.shut()
	if err == nil {
		err = b.open(compactors)
	}
	if err != nil {
		b.down, b.failed = err, err
	}
	return err
}

// compactionRoom makes sure of the room for a compaction's new tables. Badger
// drops the keys of one that it fails to create.
func (b *badgerBackend) compactionRoom() error {
	return b.dir.room(badgerWriteRoom + min(b.size(), 256<<20) + badgerMemtable)
}

// work runs Badger's compactors until they have nothing to do.
func (b *badgerBackend) work(ctx context.Context) error {
	if err := errors.Join(b.verifyRest(ctx), b.compactionRoom()); err != nil {
		return err
	}
	if err := b.reopen(ctx, badgerWorking); err != nil {
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return nil // Close stops them
		case <-time.After(100 * time.Millisecond):
		}
		if b.balanced() || b.compactionRoom() != nil {
			if err := b.reopen(ctx, badgerResting); !errors.Is(err, errBadgerBusy) {
				return err
			}
		}
	}
}

func (b *badgerBackend) balanced() bool {
	for _, level := range b.levels() {
		if level.Score >= 1 {
			return false
		}
	}
	return true
}

func (b *badgerBackend) Verify(ctx context.Context) error {
	b.tending.Lock() // so that no compaction removes a table meanwhile
	defer b.tending.Unlock()
	return b.verify(ctx)
}

func (b *badgerBackend) verify(ctx context.Context) error {
	if _, err := b.dir.manifest(); err != nil {
		return err
	}
	return b.tables.settle(ctx, suspectTables(b.dir, b.tableList()))
}

func (b *badgerBackend) verifyRest(ctx context.Context) error {
	return b.tables.settle(ctx, *b.tables.suspects.Load())
}

func (b *badgerBackend) Compact(ctx context.Context) error {
	if b.opt.ReadOnly {
		return badger.ErrReadOnlyTxn
	}
	b.tending.Lock()
	defer b.tending.Unlock()
	return b.compact(ctx)
}

// compact merges every level into one. What an open snapshot can see stays.
func (b *badgerBackend) compact(ctx context.Context) error {
	if err := errors.Join(b.compactionRoom(), b.verify(ctx)); err != nil {
		return err
	}
	// Flatten leaves the memtable alone, and level 0 too if it is the only level
	// and holds one table. So flush the memtable, and then a table of nothing.
	deleted := b.deleted.Load()
	err := b.reopen(ctx, badgerResting)
	if err == nil {
		err = b.write(func(yield func(string, []byte) bool) { yield("\x00", nil) })
	}
	if err == nil {
		err = b.reopen(ctx, badgerResting)
	}
	if _, held := b.oldestRead(); err == nil && !held {
		b.deleted.Add(-deleted)
	} else if err != nil && !errors.Is(err, errBadgerBusy) {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := b.use(); err != nil {
		return err
	}
	defer b.using.RUnlock()
	b.headroom.Store(2 * badgerMemtable)
	defer b.headroom.Store(math.MaxInt64)
	return b.db.Flatten(1)
}
