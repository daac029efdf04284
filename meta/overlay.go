package meta

import (
	"errors"

	"github.com/tidwall/btree"
)

// change is a put, or with a nil value a delete.
type change struct {
	key   string
	value []byte
	// fresh says that the key was not there before, so that deleting it again
	// need leave no trace. It is a hint, and is not journalled.
	fresh bool
}

type slot struct {
	value []byte
	fresh bool
}

// overlay is the changes that a checkpoint has yet to move to the reader below.
type overlay struct {
	slots *btree.Map[string, slot]
	below Reader
	size  int // roughly, in bytes of memory
}

func newOverlay(below Reader) *overlay {
	return &overlay{slots: btree.NewMap[string, slot](32), below: below}
}

func (o *overlay) apply(c change) {
	const overhead = 80
	old, replaced := o.slots.Set(c.key, slot{c.value, c.fresh})
	if !replaced {
		o.size += overhead + len(c.key) + len(c.value)
		return
	}
	o.size += len(c.value) - len(old.value)
	switch {
	case old.fresh && c.value == nil:
		o.slots.Delete(c.key)
		o.size -= overhead + len(c.key)
	case old.fresh != c.fresh:
		o.slots.Set(c.key, slot{c.value, old.fresh})
	}
}

func (o *overlay) Get(key string) ([]byte, error) {
	if s, ok := o.slots.Get(key); ok {
		return s.value, nil
	}
	return o.below.Get(key)
}

func (o *overlay) Scan(from, to string, visit func(string, []byte) bool) error {
	it := o.slots.Iter()
	more, going := it.Seek(from), true
	// catchUp visits the overlay's own keys before end.
	catchUp := func(end string) bool {
		for ; going && more && it.Key() < end; more = it.Next() {
			if value := it.Value().value; value != nil {
				going = visit(it.Key(), value)
			}
		}
		return going
	}
	err := o.below.Scan(from, to, func(key string, value []byte) bool {
		if catchUp(key) && (!more || it.Key() != key) {
			going = visit(key, value)
		}
		return going
	})
	if gap, ok := errors.AsType[*GapError](err); ok {
		to = min(gap.Keys.From, to) // all before a gap is visited
	} else if err != nil {
		return err
	}
	if !catchUp(to) {
		return nil
	}
	return err
}

// over returns an unchanging copy of the overlay that lies on another reader.
func (o *overlay) over(below Reader) *overlay {
	return &overlay{slots: o.slots.Copy(), below: below}
}
