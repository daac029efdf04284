package meta

import (
	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
)

// Tx gathers the changes of one operation. Get sees them; Scan does not.
type Tx struct {
	base    Reader
	changes []change
	index   map[string]int // into changes
	notes   []cas.Note
	scratch []byte
}

// Get implements Reader.
func (tx *Tx) Get(key string) ([]byte, error) {
	if i, ok := tx.index[key]; ok {
		return tx.changes[i].value, nil
	}
	return tx.base.Get(key)
}

// Scan implements Reader, on the state before the transaction.
func (tx *Tx) Scan(from, to string, visit func(string, []byte) bool) error {
	return tx.base.Scan(from, to, visit)
}

// Put sets a key.
func (tx *Tx) Put(key string, rec codec.Record) { tx.set(change{key, tx.encode(rec), false}) }

// Insert is Put for a key that the caller knows not to be there.
func (tx *Tx) Insert(key string, rec codec.Record) { tx.set(change{key, tx.encode(rec), true}) }

// Delete removes a key.
func (tx *Tx) Delete(key string) { tx.set(change{key: key}) }

// Note adds to the record what recovery needs to find its new blocks.
func (tx *Tx) Note(notes []cas.Note) { tx.notes = append(tx.notes, notes...) }

func (tx *Tx) encode(rec codec.Record) []byte {
	tx.scratch = codec.Append(tx.scratch[:0], rec)
	return append(make([]byte, 0, len(tx.scratch)), tx.scratch...)
}

func (tx *Tx) set(c change) {
	if i, ok := tx.index[c.key]; ok {
		tx.changes[i].value, tx.changes[i].fresh = c.value, tx.changes[i].fresh && c.value != nil
		return
	}
	tx.index[c.key] = len(tx.changes)
	tx.changes = append(tx.changes, c)
}

// reset readies the Tx for the next operation. Clearing a map costs its greatest
// size, so a large one is dropped.
func (tx *Tx) reset() {
	if len(tx.changes) > 64 || tx.index == nil {
		tx.changes, tx.index = nil, map[string]int{}
	}
	clear(tx.index)
	clear(tx.changes)
	tx.changes, tx.notes = tx.changes[:0], nil
}
