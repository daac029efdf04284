package store

import (
	"sync"
	"sync/atomic"

	"github.com/qssfs/qssfs/cas"
)

// A pin stands for a block that unfinished writes have stored or matched. The
// collector leaves such a block alone, and its pack too.
type pin struct {
	users int // the table's lock guards it

	// The write that made the pin fills these, then marks it resolved.
	resolved sync.WaitGroup
	ref      cas.Ref
	heals    bool // the block may have a record, but what that points to is not trusted
	err      error

	// unnamed says that the block was stored at ref, and no record says so yet.
	unnamed atomic.Bool
}

type pinTable struct {
	// gate is shared by a writer while it pins blocks. The collector takes it alone,
	// so that no block is pinned between its check and its commit.
	gate sync.RWMutex
	mu   sync.Mutex
	pins map[cas.BlockID]*pin
}

// take pins blocks. It returns their pins, and the indexes of those that it made,
// which the caller must resolve.
func (t *pinTable) take(ids []cas.BlockID) (pins []*pin, made []int) {
	pins = make([]*pin, len(ids))
	t.gate.RLock()
	defer t.gate.RUnlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pins == nil {
		t.pins = map[cas.BlockID]*pin{}
	}
	for i, id := range ids {
		p := t.pins[id]
		if p == nil {
			p = &pin{ref: cas.Ref{ID: id}}
			p.resolved.Add(1)
			t.pins[id], made = p, append(made, i)
		}
		p.users++
		pins[i] = p
	}
	return pins, made
}

// drop undoes take, and reports whether that leaves a stored block that nothing names.
func (t *pinTable) drop(ids []cas.BlockID) (garbage bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		p := t.pins[id]
		if p.users--; p.users == 0 {
			delete(t.pins, id)
			garbage = garbage || p.unnamed.Load()
		}
	}
	return garbage
}

func (t *pinTable) has(id cas.BlockID) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pins[id] != nil
}

// unnamedBytes sums the blocks that their writers have stored and are yet to commit.
func (t *pinTable) unnamedBytes() (sum uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.pins {
		if p.unnamed.Load() {
			sum += uint64(p.ref.Size)
		}
	}
	return sum
}

// awaitsNames reports whether a pack holds a block that its writer has yet to commit.
func (s *Store) awaitsNames(no cas.PackNo) bool {
	s.adding.Lock() // under which a block is added and marked as unnamed
	defer s.adding.Unlock()
	s.pins.mu.Lock()
	defer s.pins.mu.Unlock()
	for _, p := range s.pins.pins {
		if p.unnamed.Load() && p.ref.Pack == no {
			return true
		}
	}
	return false
}
