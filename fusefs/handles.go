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
	readable bool
	writable bool
	listEnd  uint64 // the position before which its listing ends
}

type handleTable struct {
	mu   sync.Mutex
	last uint64
	open map[uint64]*handle
	uses map[uint64]uses // by inode
}

// uses counts a file's handles.
type uses struct {
	cachedReaders, directWriters int
	mappers                      int  // that can store through a mapping
	paged                        bool // pages were read since it has had a direct writer
}

func (t *handleTable) count(h *handle, sign int) {
	u := t.uses[h.ino]
	if h.readable && !h.direct {
		u.cachedReaders += sign
	}
	if h.writable && h.direct {
		u.directWriters += sign
	}
	if h.readable && h.writable {
		u.mappers += sign
	}
	u.paged = u.paged && u.directWriters > 0
	if t.uses[h.ino] = u; u == (uses{}) {
		delete(t.uses, h.ino)
	}
}

// add has the last word on h.direct: a file is not read through the cache and written
// past it at once. Such a write waits in the kernel for pages that wait for this
// process, and a thread that does so outlives kill -9.
func (t *handleTable) add(h *handle) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open, t.uses = map[uint64]*handle{}, map[uint64]uses{}
	}
	u := t.uses[h.ino]
	h.direct = h.direct && u.cachedReaders == 0 || u.directWriters > 0
	t.last++
	t.open[t.last] = h
	t.count(h, +1)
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
	delete(t.open, id)
	t.count(h, -1)
	return h
}

// notePaging must come before a direct handle reads into the page cache, as it does
// for a mapping. Then a write either finds the note, or is seen by the read.
func (t *handleTable) notePaging(ino uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if u := t.uses[ino]; u.directWriters > 0 {
		u.paged = true
		t.uses[ino] = u
	}
}

func (t *handleTable) usesOf(ino uint64) uses {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.uses[ino]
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
