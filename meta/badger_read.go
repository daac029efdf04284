package meta

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/y"
	"github.com/tidwall/btree"
)

func (b *badgerBackend) Get(key string) ([]byte, error) {
	v, err := b.hold()
	if err != nil {
		return nil, err
	}
	defer v.Close()
	return v.Get(key)
}

func (b *badgerBackend) Scan(from, to string, visit func(string, []byte) bool) error {
	v, err := b.hold()
	if err != nil {
		return err
	}
	defer v.Close()
	return v.Scan(from, to, visit)
}

func (b *badgerBackend) Prefetch([]string) {}

func (b *badgerBackend) Snapshot() (Snapshot, error) {
	v, err := b.hold()
	if err != nil {
		return nil, err
	}
	return badgerSnapshot{v, sync.OnceFunc(v.Close)}, nil
}

type badgerSnapshot struct {
	Reader
	close func()
}

func (s badgerSnapshot) Close() { s.close() }

// hold returns the current view, for the caller to close.
func (b *badgerBackend) hold() (*badgerView, error) {
	b.viewing.RLock()
	defer b.viewing.RUnlock()
	if b.view == nil {
		return nil, badger.ErrDBClosed
	}
	b.view.opening.holders.Add(1)
	return b.view, nil
}

// publish shows readers the recent rows over levels. Its caller holds b.writing.
func (b *badgerBackend) publish(levels badgerLevels, opening *badgerOpening) {
	opening.tables = levels.all()
	opening.holders.Add(1)
	b.show(&badgerView{recent: b.recent.Copy(), levels: levels, runs: levels.runs(), opening: opening, cache: b.cache})
}

func (b *badgerBackend) show(v *badgerView) {
	b.viewing.Lock()
	old := b.view
	b.view = v
	b.viewing.Unlock()
	if old != nil {
		old.Close()
	}
}

// badgerOpening is the tables of one opening of the database, in which they only
// grow in number. The next unlinks those that were merged, which leaves them readable.
type badgerOpening struct {
	tables  badgerRun
	holders atomic.Int64
}

// badgerView is the database after one commit.
type badgerView struct {
	recent  *btree.Map[string, recentRow]
	levels  badgerLevels
	runs    []badgerRun
	opening *badgerOpening
	cache   *blockCache

	// vacant ranges hold only deleted keys, and many. A queue that is emptied from
	// its head would otherwise cross them all at each scan.
	mu     sync.Mutex
	vacant []Range
}

const (
	badgerVacancy      = 32 // deleted keys that are worth remembering
	badgerMaxVacancies = 16
)

func (v *badgerView) Close() {
	if v.opening.holders.Add(-1) == 0 {
		v.opening.tables.close()
	}
}

func (v *badgerView) Get(key string) ([]byte, error) {
	if row, ok := v.recent.Get(key); ok || key >= badgerStamp {
		return row.value, nil
	}
	hash := y.Hash([]byte(key))
	for _, run := range v.runs {
		if run = run.spanning(key, key); len(run) == 0 || run[0].lacks(hash) {
			continue
		}
		c := runCursor{tables: run, cache: v.cache}
		if row := c.seek(key); row.key == key && row.gap != nil {
			return nil, row.gap
		} else if row.key == key {
			return row.value, nil
		}
	}
	return nil, nil
}

func (v *badgerView) Scan(from, to string, visit func(string, []byte) bool) error {
	keys := Range{v.pastVacancy(from), min(to, badgerStamp)}
	cursors := append(make([]badgerCursor, 0, 1+len(v.runs)), &recentCursor{v.recent.Iter()})
	for _, run := range v.runs {
		cursors = append(cursors, &runCursor{tables: run.spanning(keys.From, keys.To), cache: v.cache})
	}
	dead, lastDead, leading := 0, "", true
	err := mergeRows(cursors, keys, func(row badgerRow) bool {
		if leading = leading && row.value == nil; leading {
			dead, lastDead = dead+1, row.key
		}
		return row.value == nil || visit(row.key, row.value)
	})
	if dead >= badgerVacancy {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.vacant = append(v.vacant, Range{from, lastDead + "\x00"})
		v.vacant = slices.Delete(v.vacant, 0, max(0, len(v.vacant)-badgerMaxVacancies))
	}
	return err
}

func (v *badgerView) pastVacancy(key string) string {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, vacancy := range v.vacant {
		if vacancy.From <= key {
			key = max(key, vacancy.To)
		}
	}
	return key
}
