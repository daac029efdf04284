// Package meta owns the metadata: the byte form of every record, the redo
// journal, and the ordered key-value database behind it.
package meta

import (
	"context"
	"iter"
)

// Reader reads an ordered map from keys to values. Values are never empty, and
// belong to the map: a caller may keep them but not change them.
type Reader interface {
	// Get returns nil for a key that is not there.
	Get(key string) ([]byte, error)
	// Scan visits the keys in [from, to) in byte order, until visit returns false.
	Scan(from, to string, visit func(key string, value []byte) bool) error
}

// Snapshot is a Reader of one instant.
type Snapshot interface {
	Reader
	Close()
}

// Backend is the seam where checkpointed metadata is kept. Its methods are safe
// for concurrent use. Damage that it finds is an error that wraps
// codec.ErrCorrupt, never a missing key or a short scan.
type Backend interface {
	Reader
	// Prefetch says that keys are about to be read, so that a distant backend
	// can fetch them in one round trip.
	Prefetch(keys []string)
	// Apply durably stores changes, which hold each key once; a nil value
	// deletes. A crash may keep any prefix of them, unless the backend is
	// shared between machines: then it keeps all or none. The sequence may be
	// walked more than once, and its values kept.
	Apply(changes iter.Seq2[string, []byte]) error
	Snapshot() (Snapshot, error)
	// Verify reads everything that the backend stores, looking for damage.
	Verify(ctx context.Context) error
	// Compact gives the room of deleted and replaced values back.
	Compact(ctx context.Context) error
	Close() error
}
