package meta

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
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
	// newest version is never compacted away; see checkStray.
	badgerStamp = "\xff\xff\xff\xff"
)

// badgerBackend runs Badger with its compactors off, except while upkeep wants
// them. They wake 40 times a second, and take a block that they cannot read for
// the end of its table, so they may only meet tables that were just verified.
//
// Lock order: tending, writing, using.
type badgerBackend struct {
	opt    BadgerOptions
	dir    *badgerDir
	tables badgerTables
	gaps   badgerGaps

	// using is shared by whoever uses db. It is taken whole only with TryLock, so a
	// reader may take it twice.
	using sync.RWMutex
	db    *badger.DB // nil once closed
	stuck chan error // see badgerLogger
	down  error      // why db is nil

	version   atomic.Uint64 // of the last commit
	snapshots sync.Map      // has the open ones as its keys

	writing sync.Mutex
	failed  error // a commit whose outcome is unknown

	tending  sync.Mutex
	deleted  atomic.Int64 // keys since the last Compact
	headroom atomic.Int64 // bytes that Apply may write before it waits for Compact
	applied  chan struct{}
	opened   time.Time
	doubtAt  atomic.Int64 // as a time since opened
	doubted  chan struct{}
	stop     context.CancelFunc
	workers  sync.WaitGroup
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
	b := &badgerBackend{opt: opt, dir: dir, stuck: make(chan error), opened: time.Now(), applied: make(chan struct{}, 1), doubted: make(chan struct{}, 1)}
	b.headroom.Store(math.MaxInt64)
	if err := b.open(badgerResting); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	b.doubt()
	ctx, stop := context.WithCancel(context.Background())
	if b.stop = stop; !opt.ReadOnly {
		b.workers.Go(func() { b.upkeep(ctx) })
	}
	return b, nil
}

// The numbers of compactors that Badger is run with.
const (
	badgerResting = 0
	badgerWorking = 2
)

func (b *badgerBackend) open(compactors int) error {
	if err := b.dir.prepare(); err != nil {
		return err
	}
	o := badger.DefaultOptions(b.dir.Name())
	o.ReadOnly, o.SyncWrites = b.opt.ReadOnly, b.opt.Sync
	o.Logger = badgerLogger{b.opt.Log, b.stuck}
	o.BypassLockGuard = true // badgerDir holds the lock, across reopenings too
	o.MetricsEnabled, o.DetectConflicts = false, false
	o.MemTableSize, o.NumMemtables = badgerMemtable, 1
	o.ValueThreshold, o.ValueLogFileSize = badgerMaxValue, 1<<20
	o.Compression, o.ChecksumVerificationMode = options.Snappy, options.OnBlockRead
	o.BlockCacheSize = max(b.opt.CacheBytes, 1<<20)
	// A compaction has a dozen tables in memory, and each table takes a descriptor.
	o.BaseLevelSize, o.BaseTableSize, o.TableSizeMultiplier = 32<<20, max(1<<20, b.dir.tableBytes/2048), 1
	o.NumCompactors = compactors
	o.NumLevelZeroTables, o.NumLevelZeroTablesStall = 1, math.MaxInt32
	if compactors != badgerResting {
		o.NumLevelZeroTables, o.NumLevelZeroTablesStall = badgerCrowded/2, 4*badgerCrowded
	}
	// With versions of our own, a read sends no message to Badger's oracle.
	db, err := badger.OpenManaged(o)
	if err != nil {
		return fmt.Errorf("opening %s: %w", b.dir.Name(), err)
	}
	b.db = db
	b.version.Store(db.MaxVersion())
	oldest, _ := b.oldestRead()
	db.SetDiscardTs(oldest)
	return b.dir.findLog()
}

// shut closes Badger, which turns its log into a table.
func (b *badgerBackend) shut() error {
	db := b.db
	if db == nil {
		return nil
	}
	b.db, b.down = nil, badger.ErrDBClosed
	closed := make(chan error, 1)
	go func() { closed <- db.Close() }()
	var err error
	select {
	case err = <-closed:
	case err = <-b.stuck: // its log stays for the next open, as after a kill
	}
	if err != nil {
		return fmt.Errorf("closing %s: %w", b.dir.Name(), err)
	}
	return b.dir.tidy()
}

// use keeps db open until the caller releases b.using.
func (b *badgerBackend) use() error {
	if b.using.RLock(); b.db == nil {
		defer b.using.RUnlock()
		return b.down
	}
	return nil
}

func (b *badgerBackend) Prefetch([]string) {}

func (b *badgerBackend) Apply(changes iter.Seq2[string, []byte]) error {
	if b.headroom.Load() < 0 { // or Compact might never catch up
		b.tending.Lock()
		b.headroom.Store(math.MaxInt64)
		b.tending.Unlock()
	}
	defer func() {
		select {
		case b.applied <- struct{}{}:
		default:
		}
	}()
	return b.write(changes)
}

func (b *badgerBackend) write(changes iter.Seq2[string, []byte]) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.failed != nil {
		return b.failed
	}
	if err := b.use(); err != nil {
		return err
	}
	defer b.using.RUnlock()
	b.gaps.setWriting(true)
	defer b.gaps.setWriting(false)

	var txn *badger.Txn
	var size int64 // of txn in the log, at most
	for key, value := range changes {
		if len(value) >= badgerMaxValue || key >= badgerStamp {
			return fmt.Errorf("cannot store %d bytes under the key %q", len(value), key)
		}
		err := badger.ErrTxnTooBig
		if txn != nil {
			err = b.stage(txn, key, value)
		}
		if errors.Is(err, badger.ErrTxnTooBig) {
			if err := b.commit(txn, size); err != nil {
				return err
			}
			txn, size = b.db.NewTransactionAt(b.version.Load(), true), 0
			err = errors.Join(txn.Set([]byte(badgerStamp), []byte{1}), b.stage(txn, key, value))
		}
		if err != nil {
			return err
		}
		size += int64(len(key)+len(value)) + badgerEntryOverhead
	}
	return b.commit(txn, size)
}

func (b *badgerBackend) stage(txn *badger.Txn, key string, value []byte) error {
	if value == nil {
		b.deleted.Add(1)
		return txn.Delete([]byte(key))
	}
	b.gaps.fill(key)
	return txn.Set([]byte(key), value)
}

func (b *badgerBackend) commit(txn *badger.Txn, size int64) error {
	if txn == nil {
		return nil
	}
	if err := b.dir.claimLog(size); err != nil {
		return err
	}
	err := txn.CommitAt(b.version.Load()+1, nil)
	if err == nil {
		err = b.dir.followLog(size)
	}
	if err != nil {
		b.failed = fmt.Errorf("committing to %s: %w", b.dir.Name(), err)
		return b.failed
	}
	b.version.Add(1)
	b.headroom.Add(-size)
	return nil
}

// Close must follow the closing of every snapshot.
func (b *badgerBackend) Close() error {
	b.stop()
	b.workers.Wait()
	b.tending.Lock()
	defer b.tending.Unlock()
	if b.littered() && b.size() < badgerQuickCompaction {
		b.report(b.compact(context.Background()))
	}
	if !b.exclude(context.Background()) {
		return fmt.Errorf("closing %s: %w", b.dir.Name(), errBadgerBusy)
	}
	defer b.writing.Unlock()
	defer b.using.Unlock()
	if b.db != nil && !b.opt.ReadOnly && errors.Is(b.dir.roomForTable(), syscall.ENOSPC) {
		// Closing would end in SIGBUS. Its log stays for the next open, as after a kill.
		b.db, b.down = nil, badger.ErrDBClosed
	}
	return errors.Join(b.shut(), b.dir.Close())
}

// badgerLogger passes on Badger's errors. The rest is advice on tuning.
type badgerLogger struct {
	log *slog.Logger
	// Badger retries a failed flush for ever, and Close waits for it. Whoever listens
	// here gets the error instead, and that database never writes again.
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
