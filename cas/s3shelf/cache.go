package s3shelf

import (
	"container/list"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/pool"
)

const (
	chunkSize = 1 << 20  // the unit of fetching and eviction
	pageBytes = 16 << 10 // the unit of checksums
	// maxRequest is the most chunks that one request fetches, and maxAhead the most
	// that are fetched before they are wanted.
	maxRequest, maxAhead = 8, 24
	// spareRoom is what the cache leaves free on the disk, for the journal.
	spareRoom = 1 << 30
)

// Cached is a Shelf behind a read cache. The cache is one file with no name, so it
// ends with the process. Whatever goes wrong with it, the service is asked instead.
type Cached struct {
	*Shelf
	dir     disk.Dir
	file    disk.File
	fetches sync.WaitGroup

	mu           sync.Mutex
	chunks       map[chunkKey]*chunk
	idle         list.List // the chunks that have arrived, least recently used first
	free         []int64
	slots, limit int64
}

var _ cas.CachingShelf = (*Cached)(nil)

type chunkKey struct {
	pack  cas.Digest
	index int64
}

type chunk struct {
	chunkKey
	slot    int64
	arrived chan struct{} // closed once the next three are set
	err     error
	size    int64
	sums    [chunkSize / pageBytes]uint32
	place   *list.Element // in idle; nil before it arrives and after it is dropped
}

// WithCache puts a cache of at most size bytes, in dir, before the shelf. It takes
// dir over.
func (s *Shelf) WithCache(dir disk.Dir, size int64) (*Cached, error) {
	name := rand.Text()
	file, err := dir.Open(name, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	if err := dir.Remove(name); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Cached{Shelf: s, dir: dir, file: file, chunks: map[chunkKey]*chunk{}, limit: size / chunkSize}, nil
}

// Origin implements cas.CachingShelf.
func (c *Cached) Origin() cas.Shelf { return c.Shelf }

// Close implements cas.Shelf.
func (c *Cached) Close() error {
	err := c.Shelf.Close()
	c.fetches.Wait()
	return errors.Join(err, c.file.Close(), c.dir.Close())
}

// Remove implements cas.Shelf.
func (c *Cached) Remove(id cas.Digest) error {
	defer c.Forget(id)
	return c.Shelf.Remove(id)
}

// Forget implements cas.CachingShelf.
func (c *Cached) Forget(id cas.Digest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for index := range int64(cas.MaxObjectBytes/chunkSize + maxAhead) {
		c.drop(c.chunks[chunkKey{id, index}])
	}
}

func (c *Cached) drop(ch *chunk) {
	if ch != nil && ch.place != nil {
		c.idle.Remove(ch.place)
		delete(c.chunks, ch.chunkKey)
		ch.place, c.free = nil, append(c.free, ch.slot)
	}
}

// ReadAt implements cas.Shelf.
func (c *Cached) ReadAt(id cas.Digest, p []byte, off int64) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	for _, ch := range c.claim(id, off/chunkSize, (off+int64(len(p))-1)/chunkSize) {
		at := (off + int64(n)) % chunkSize
		part := p[n:min(len(p), n+int(chunkSize-at))]
		if ch != nil {
			if <-ch.arrived; ch.err != nil {
				return n, ch.err
			}
		}
		got, ok := c.readChunk(ch, part, at)
		if !ok {
			got, err = c.Shelf.ReadAt(id, p[n:], off+int64(n))
			return n + got, err
		}
		if n += got; got < len(part) {
			return n, io.EOF
		}
	}
	return n, nil
}

func (c *Cached) readChunk(ch *chunk, p []byte, at int64) (n int, ok bool) {
	if ch == nil || at >= ch.size {
		return 0, ch != nil
	}
	first := at / pageBytes
	end := min((at+int64(len(p))+pageBytes-1)/pageBytes*pageBytes, ch.size)
	pages := pool.Get(chunkSize)[:end-first*pageBytes]
	defer pool.Put(pages)
	_, err := c.file.ReadAt(pages, ch.slot*chunkSize+first*pageBytes)
	ok = err == nil
	for i := 0; ok && i < len(pages); i += pageBytes {
		ok = codec.Checksum(0, pages[i:min(i+pageBytes, len(pages))]) == ch.sums[int(first)+i/pageBytes]
	}
	n = copy(p, pages[at-first*pageBytes:])

	c.mu.Lock()
	defer c.mu.Unlock()
	if !ok {
		c.drop(ch)
	}
	return n, ch.place != nil // or else its slot may have been reused under the read
}

// claim returns a pack's chunks from first to last, with nil for any that there is
// no room for. It starts to fetch those that are missing, and some that follow.
func (c *Cached) claim(id cas.Digest, first, last int64) (wanted []*chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var run []*chunk
	flush := func() {
		if chunks := run; len(chunks) > 0 {
			c.fetches.Go(func() { c.fetch(chunks) })
		}
		run = nil
	}
	for index, end := first, last+c.ahead(id, first, last); index <= end; index++ {
		ch := c.chunks[chunkKey{id, index}]
		if ch == nil {
			if ch = c.admit(chunkKey{id, index}); ch != nil {
				run = append(run, ch)
			}
		} else if ch.place != nil {
			c.idle.MoveToBack(ch.place)
		}
		if len(run) > 0 && (len(run) == maxRequest || run[len(run)-1] != ch) {
			flush()
		}
		if index <= last {
			wanted = append(wanted, ch)
		} else if ch != nil && ch.endsPack() {
			break
		}
	}
	flush()
	return wanted
}

func (ch *chunk) endsPack() bool { return ch.place != nil && ch.size < chunkSize }

// ahead returns how many chunks to fetch past last. It grows with the run that is
// cached before first, and is zero while half of that many are there already.
func (c *Cached) ahead(id cas.Digest, first, last int64) int64 {
	var behind int64
	for behind < maxAhead/4 && c.chunks[chunkKey{id, first - behind - 1}] != nil {
		behind++
	}
	window := min(4*behind, c.limit/8)
	for index := last; index <= last+window/2; index++ {
		if ch := c.chunks[chunkKey{id, index}]; ch == nil {
			return window
		} else if ch.endsPack() {
			break
		}
	}
	return 0
}

// admit gives a chunk a slot, or returns nil.
func (c *Cached) admit(key chunkKey) *chunk {
	if len(c.free) == 0 && c.slots < c.limit {
		if space, err := c.dir.Space(); err == nil && space.Free > min(spareRoom, space.Total/4) {
			c.free, c.slots = append(c.free, c.slots), c.slots+1
		}
	}
	if oldest := c.idle.Front(); len(c.free) == 0 && oldest != nil {
		c.drop(oldest.Value.(*chunk))
	}
	if len(c.free) == 0 {
		return nil
	}
	ch := &chunk{chunkKey: key, slot: c.free[len(c.free)-1], arrived: make(chan struct{})}
	c.free, c.chunks[key] = c.free[:len(c.free)-1], ch
	return ch
}

// fetch fills neighbouring chunks from one request, handing each over as it comes.
func (c *Cached) fetch(run []*chunk) {
	err := c.stream(run[0].pack, run[0].index*chunkSize, int64(len(run))*chunkSize, func(data []byte) {
		for len(data) > 0 {
			ch := run[0]
			part := data[:min(int64(len(data)), chunkSize-ch.size)]
			_, _ = c.file.WriteAt(part, ch.slot*chunkSize+ch.size) // a failure shows in the checksums
			for data = data[len(part):]; len(part) > 0; {
				n, sum := min(int64(len(part)), pageBytes-ch.size%pageBytes), &ch.sums[ch.size/pageBytes]
				*sum, ch.size, part = codec.Checksum(*sum, part[:n]), ch.size+n, part[n:]
			}
			if ch.size == chunkSize {
				c.arrive(ch, nil)
				run = run[1:]
			}
		}
	})
	for _, ch := range run {
		c.arrive(ch, err)
	}
}

func (c *Cached) arrive(ch *chunk, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ch.err, ch.place = err, c.idle.PushBack(ch); err != nil {
		c.drop(ch)
	}
	close(ch.arrived)
}
