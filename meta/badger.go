package meta

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/maypok86/otter/v2"
	"github.com/tidwall/btree"
)

// ErrUnclean refuses a read-only open of a database that was not closed.
var ErrUnclean = errors.New("the database was not closed cleanly")

// BadgerOptions says how to open the embedded backend.
type BadgerOptions struct {
	// Create makes the database if there is none. Without it, a missing one is damage.
	Create bool
	// ReadOnly changes nothing on disk.
	ReadOnly bool
	// Sync makes Apply durable.
	Sync bool
	// CacheBytes bounds the cache of table blocks.
	CacheBytes int64
	Log        *slog.Logger
}

const (
	badgerMemtable = 8 << 20
	// badgerMaxValue is where Badger would start to use its value log.
	badgerMaxValue = 1 << 20
	// badgerStamp is a key above all of ours. Every transaction sets it, so the
	// newest version is never merged away; see checkStray and missingVersion.
	badgerStamp = "\xff\xff\xff\xff"
	// badgerDeleted is Badger's flag for a deleted key.
	badgerDeleted = 1
)

// badgerBackend has Badger log what is written, recover it, and make tables of it.
// It reads and merges the tables itself, because there Badger passes over damage.
//
// Lock order: tending, writing, viewing.
type badgerBackend struct {
	opt   BadgerOptions
	dir   *badgerDir
	cache *blockCache

	tending sync.Mutex
	deleted atomic.Int64 // keys since the last Compact
	applied chan struct{}
	stop    context.CancelFunc
	workers sync.WaitGroup

	writing sync.Mutex
	db      *badger.DB
	stuck   chan error // see badgerLogger
	version uint64     // of the last commit
	// recent is what the view's tables lack. Badger cannot be asked for its memtable alone.
	recent btree.Map[string, recentRow]
	failed error // why nothing more can be written

	viewing sync.RWMutex
	view    *badgerView // changed under writing too; nil once closed
}

// OpenBadger opens the embedded backend in the directory path.
func OpenBadger(path string, opt BadgerOptions) (Backend, error) {
	if opt.Log == nil {
		opt.Log = slog.New(slog.DiscardHandler)
	}
	dir, err := lockBadgerDir(path, opt)
	if err != nil {
		return nil, err
	}
	b := &badgerBackend{opt: opt, dir: dir, stuck: make(chan error), applied: make(chan struct{}, 1)}
	b.cache = otter.Must(&otter.Options[blockKey, badgerBlock]{
		MaximumWeight: uint64(max(opt.CacheBytes, 1<<20)),
		Weigher:       func(_ blockKey, block badgerBlock) uint32 { return uint32(len(block) + 256) },
		Executor:      func(evict func()) { evict() }, // waking another thread costs more
	})
	if err := b.open(); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	if b.stop = stop; opt.ReadOnly {
		b.failed = badger.ErrReadOnlyTxn
	} else {
		b.report(dir.removeDrafts()) // a kill leaves them
		b.workers.Go(func() { b.upkeep(ctx) })
	}
	return b, nil
}

func (b *badgerBackend) open() error {
	levels, logs, err := b.dir.prepare()
	if err == nil && len(logs) > 0 { // have them made into tables
		levels.all().close()
		if err = errors.Join(b.start(), b.shut()); err != nil {
			return err
		}
		levels, _, err = b.dir.prepare()
	}
	if err != nil {
		return err
	}
	if !b.opt.ReadOnly {
		if err := b.start(); err != nil {
			levels.all().close()
			return errors.Join(err, b.shut())
		}
	}
	b.version, b.recent = levels.all().newest(), btree.Map[string, recentRow]{}
	b.publish(levels, new(badgerOpening))
	return nil
}

func (b *badgerBackend) start() error {
	o := badger.DefaultOptions(b.dir.Name())
	o.SyncWrites, o.Logger = b.opt.Sync, badgerLogger{b.opt.Log, b.stuck}
	o.BypassLockGuard = true // badgerDir holds the lock, across reopenings too
	o.MetricsEnabled, o.DetectConflicts = false, false
	o.MemTableSize, o.NumMemtables = badgerMemtable, 1
	o.ValueThreshold, o.ValueLogFileSize = badgerMaxValue, 1<<20
	o.Compression, o.BlockCacheSize = options.Snappy, 4<<10 // it wants a cache, though it never reads
	o.NumCompactors, o.NumLevelZeroTablesStall, o.MaxLevels = 0, math.MaxInt32, badgerLastLevel+1
	db, err := badger.OpenManaged(o)
	if err != nil {
		return fmt.Errorf("opening %s: %w", b.dir.Name(), err)
	}
	b.db = db
	return b.dir.findLog()
}

// shut closes Badger, which turns its log into a table.
func (b *badgerBackend) shut() error {
	db := b.db
	if db == nil {
		return nil
	}
	b.db = nil
	closed := make(chan error, 1)
	go func() { closed <- db.Close() }()
	var err error
	select {
	case err = <-closed:
	case err = <-b.stuck: // Its logs stay for the next open, as after a kill.
	}
	if err != nil {
		return fmt.Errorf("closing %s: %w", b.dir.Name(), err)
	}
	return b.dir.tidy()
}

// awaitCommit gives Badger up if it is stuck, but only once the commit has ended: that
// could otherwise start a log after the directory has been let go.
func (b *badgerBackend) awaitCommit(done <-chan error) error {
	select {
	case err := <-done:
		return err
	case err := <-b.stuck:
		go b.db.Close() //nolint:errcheck // It never returns, but fails a commit that waits for the flush.
		b.db = nil
		return cmp.Or(err, <-done)
	}
}

func (b *badgerBackend) Close() error {
	b.stop()
	b.workers.Wait()
	b.tending.Lock()
	defer b.tending.Unlock()
	if b.littered() && b.levels().all().size() < badgerQuickCompaction {
		b.report(b.compact(context.Background()))
	}
	b.writing.Lock()
	defer b.writing.Unlock()
	if errors.Is(b.dir.roomForTable(), syscall.ENOSPC) {
		b.db = nil // Closing would end in SIGBUS. Its log stays for the next open, as after a kill.
	}
	b.failed = badger.ErrDBClosed
	b.show(nil)
	return errors.Join(b.shut(), b.dir.Close())
}

// badgerLogger passes on Badger's errors. The rest is advice on tuning.
type badgerLogger struct {
	log *slog.Logger
	// Badger retries a failed flush for ever, and Close and commits wait for it. Whoever
	// listens here gets the error instead, and that database never writes again.
	stuck chan<- error
}

func (l badgerLogger) Errorf(format string, args ...any) {
	message := strings.TrimSpace(fmt.Sprintf(format, args...))
	if strings.HasPrefix(format, "error flushing memtable") {
		cause, _, _ := strings.Cut(message, "\n")
		select {
		case l.stuck <- errors.New(strings.TrimSuffix(cause, ", retrying")):
			select {}
		default:
		}
	}
	l.log.Error("badger", "error", message)
}
func (badgerLogger) Warningf(string, ...any) {}
func (badgerLogger) Infof(string, ...any)    {}
func (badgerLogger) Debugf(string, ...any)   {}
