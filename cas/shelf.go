package cas

import "github.com/qssfs/qssfs/internal/disk"

// MaxObjectBytes bounds a published pack.
const MaxObjectBytes = 256 << 20

// Shelf is the seam where published packs are kept. Its methods are safe for
// concurrent use, and a pack that is not there gives fs.ErrNotExist.
type Shelf interface {
	// Put makes content durable under the name id, which must be its digest.
	Put(content []byte, id Digest) error
	// Adopt is Put for a local file that the caller has hashed to id and
	// flushed. The file stays where it is, and must not change afterwards.
	Adopt(dir disk.Dir, name string, id Digest) error
	// ReadAt reads as io.ReaderAt does.
	ReadAt(id Digest, p []byte, off int64) (int, error)
	// List calls visit for each pack, in no set order.
	List(visit func(id Digest, size int64) error) error
	// Remove deletes a pack. One that is already gone is no error.
	Remove(id Digest) error
	Close() error
}

// CachingShelf is a Shelf that may answer reads from copies.
type CachingShelf interface {
	Shelf
	// Origin returns the same shelf without its cache.
	Origin() Shelf
	// Forget drops the copies of a pack.
	Forget(id Digest)
}

// Origin returns a shelf whose reads show what is really stored.
func Origin(s Shelf) Shelf {
	if c, ok := s.(CachingShelf); ok {
		return c.Origin()
	}
	return s
}
