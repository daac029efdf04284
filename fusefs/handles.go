package fusefs

import (
	"sync"

	"github.com/qssfs/qssfs/internal/store"
)

// handle is an open file or directory.
type handle struct {
	file     *store.Handle // nil for a directory
	ino      uint64
	direct   bool // it bypasses the page cache
	readable bool // it can fill the page cache, if only by mmap
	writable bool
	listEnd  uint64 // the position before which its listing ends
}

type handleTable struct {
	mu      sync.Mutex
	last    uint64
	open    map[uint64]*handle
	readers map[uint64]int // readable handles, by inode
}

func (t *handleTable) add(h *handle) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open, t.readers = map[uint64]*handle{}, map[uint64]int{}
	}
	t.last++
	if t.open[t.last] = h; h.readable {
		t.readers[h.ino]++
	}
	return t.last
}

func (t *handleTable) get(id uint64) *handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open[id]
}

func (t *handleTable) remove(id uint64) *handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.open[id]
	if delete(t.open, id); h.readable {
		if t.readers[h.ino]--; t.readers[h.ino] == 0 {
			delete(t.readers, h.ino)
		}
	}
	return h
}

// othersRead reports whether another handle can bring h's file into the page cache.
func (t *handleTable) othersRead(h *handle) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.readers[h.ino] > 1 || t.readers[h.ino] == 1 && !h.readable
}

// anyWrites reports whether a file is open for writing. It looks at every handle.
func (t *handleTable) anyWrites(ino uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.open {
		if h.ino == ino && h.writable {
			return true
		}
	}
	return false
}
