package meta

import (
	"errors"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/dgraph-io/badger/v4"

	"github.com/qssfs/qssfs/internal/codec"
)

func (b *badgerBackend) Get(key string) ([]byte, error) {
	if err := b.use(); err != nil {
		return nil, err
	}
	defer b.using.RUnlock()
	return badgerView{b, b.version.Load()}.Get(key)
}

func (b *badgerBackend) Scan(from, to string, visit func(string, []byte) bool) error {
	if err := b.use(); err != nil {
		return err
	}
	defer b.using.RUnlock()
	start, epoch := b.gaps.skip(from)
	return badgerView{b, b.version.Load()}.scan(start, to, visit, func(end string) {
		b.gaps.add(keyRange{from, end}, epoch)
	})
}

func (b *badgerBackend) Snapshot() (Snapshot, error) {
	if err := b.use(); err != nil {
		return nil, err
	}
	defer b.using.RUnlock()
	s := &badgerSnapshot{badgerView{b, b.version.Load()}}
	b.snapshots.Store(s, nil)
	return s, nil
}

// badgerSnapshot is only a version, which reopening leaves readable. So the database
// is compacted even under a long copy, whose reads would otherwise grow ever slower.
type badgerSnapshot struct{ view badgerView }

func (s *badgerSnapshot) Get(key string) ([]byte, error) {
	if err := s.view.b.use(); err != nil {
		return nil, err
	}
	defer s.view.b.using.RUnlock()
	return s.view.Get(key)
}

func (s *badgerSnapshot) Scan(from, to string, visit func(string, []byte) bool) error {
	if err := s.view.b.use(); err != nil {
		return err
	}
	defer s.view.b.using.RUnlock()
	return s.view.Scan(from, to, visit)
}

func (s *badgerSnapshot) Close() { s.view.b.snapshots.Delete(s) }

// oldestRead returns the oldest version that anyone may read, and whether a snapshot is open.
func (b *badgerBackend) oldestRead() (version uint64, held bool) {
	version = b.version.Load()
	for s := range b.snapshots.Range {
		version, held = min(version, s.(*badgerSnapshot).view.version), true
	}
	return version, held
}

// badgerView reads one version. Its user holds b.using.
type badgerView struct {
	b       *badgerBackend
	version uint64
}

func (v badgerView) Get(key string) (value []byte, err error) {
	v.b.doubtAgain()
	if _, err := v.b.tables.sound(keyRange{key, key + "\x00"}); err != nil {
		return nil, err
	}
	if key == "" || key >= badgerStamp {
		return nil, nil
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { err = v.survive(recover(), err) }()
	item, err := v.b.db.NewTransactionAt(v.version, false).Get([]byte(key))
	if errors.Is(err, badger.ErrKeyNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return item.ValueCopy(nil)
}

// survive turns a panic into an error. Badger slices a block by its trailer
// before it looks at the checksum, and reads tables through a memory map.
func (v badgerView) survive(panicked any, err error) error {
	if panicked != nil {
		return codec.Corruptf("reading %s: %v", v.b.dir.Name(), panicked)
	}
	return err
}

func (v badgerView) Scan(from, to string, visit func(string, []byte) bool) error {
	return v.scan(from, to, visit, func(string) {})
}

// scan tells gap where the first live key is, if many deleted ones came before it.
func (v badgerView) scan(from, to string, visit func(string, []byte) bool, gap func(end string)) (err error) {
	v.b.doubtAgain()
	to, damage := v.b.tables.sound(keyRange{from, min(to, badgerStamp)})
	if from >= to {
		return damage
	}
	visiting := false // the caller's panics are its own
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if !visiting {
			err = v.survive(recover(), err)
		}
	}()
	shared := 0
	for shared < min(len(from), len(to)) && from[shared] == to[shared] {
		shared++
	}
	// Without AllVersions an iterator looks two live keys ahead, however many
	// deleted ones lie between.
	it := v.b.db.NewTransactionAt(v.version, false).NewIterator(
		badger.IteratorOptions{AllVersions: true, Prefix: []byte(from[:shared])})
	defer it.Close()

	key, dead, leading := "", 0, true
	reached := func(end string) {
		if leading && dead >= badgerWideGap {
			gap(end)
		}
		leading = false
	}
	for it.Seek([]byte(from)); it.Valid() && string(it.Item().Key()) < to; it.Next() {
		item := it.Item()
		if string(item.Key()) == key {
			continue // an older version
		}
		if key = string(item.Key()); item.IsDeletedOrExpired() {
			dead++
			continue
		}
		reached(key)
		value, err := item.ValueCopy(nil)
		if err != nil {
			return err
		}
		visiting = true
		more := visit(key, value)
		if visiting = false; !more {
			return nil
		}
	}
	reached(to)
	return damage
}

// keyRange is the keys in [from, to).
type keyRange struct{ from, to string }

func (r keyRange) has(key string) bool      { return r.from <= key && key < r.to }
func (r keyRange) overlaps(o keyRange) bool { return r.from < o.to && o.from < r.to }

const (
	badgerWideGap = 32 // deleted keys that are worth remembering
	badgerMaxGaps = 16
)

// badgerGaps remembers ranges that hold only deleted keys. A queue that is
// emptied from its head would otherwise cross all of them at each scan.
type badgerGaps struct {
	mu    sync.Mutex
	gaps  []keyRange // oldest first
	epoch uint64     // odd while a write is under way
}

func (g *badgerGaps) setWriting(writing bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if writing != (g.epoch%2 == 1) {
		g.epoch++
	}
}

// skip returns where a scan from key may start instead.
func (g *badgerGaps) skip(key string) (start string, epoch uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, gap := range g.gaps {
		if gap.has(key) {
			key = gap.to
		}
	}
	return key, g.epoch
}

// add remembers a gap, unless something was written since epoch.
func (g *badgerGaps) add(gap keyRange, epoch uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if epoch != g.epoch || epoch%2 == 1 {
		return
	}
	g.gaps = slices.DeleteFunc(g.gaps, func(old keyRange) bool { return gap.from <= old.from && old.to <= gap.to })
	if g.gaps = append(g.gaps, gap); len(g.gaps) > badgerMaxGaps {
		g.gaps = slices.Delete(g.gaps, 0, 1)
	}
}

// fill ends every gap before a key that is about to be stored.
func (g *badgerGaps) fill(key string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, gap := range g.gaps {
		if gap.has(key) {
			g.gaps[i].to = key
		}
	}
}
