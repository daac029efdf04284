package meta

import (
	"hash/maphash"
	"slices"
	"sync/atomic"
)

// A recall holds at most about 4 MiB, and mostly a quarter of that.
const (
	recallSlots    = 1 << 12
	maxRecallValue = 768
)

// recall remembers what was lately read from the backend, and which keys were absent:
// one request's keys are mostly those of the last few. A checkpoint replaces it, in the
// step that uncovers the keys which that has changed.
type recall struct {
	below Reader
	seed  maphash.Seed
	slots [recallSlots]atomic.Pointer[change]
}

func newRecall(below Reader) *recall { return &recall{below: below, seed: maphash.MakeSeed()} }

func (r *recall) slot(key string) *atomic.Pointer[change] {
	return &r.slots[maphash.String(r.seed, key)%recallSlots]
}

func (r *recall) note(key string, value []byte) {
	// A block's record is wanted once, and would only push the others out.
	if len(value) <= maxRecallValue && Kind(key[0]) != KindBlock {
		r.slot(key).Store(&change{key: key, value: slices.Clone(value)}) // which may be part of much more
	}
}

func (r *recall) Get(key string) ([]byte, error) {
	if known := r.slot(key).Load(); known != nil && known.key == key {
		return known.value, nil
	}
	value, err := r.below.Get(key)
	if err == nil {
		r.note(key, value)
	}
	return value, err
}

func (r *recall) Scan(from, to string, visit func(string, []byte) bool) error {
	return r.below.Scan(from, to, func(key string, value []byte) bool {
		if Kind(key[0]) == KindObject { // what is listed is next opened or removed
			r.note(key, value)
		}
		return visit(key, value)
	})
}
