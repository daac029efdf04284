package store

import (
	"sync"

	"github.com/qssfs/qssfs/cas"
)

const (
	maxReadAhead = 8 << 20
	// A reader counts as sequential after this much, and stays so while its reads
	// land within this much of its furthest: the kernel's own arrive out of order.
	minStreak   = 64 << 10
	streakSlack = 2 << 20
)

// readAhead follows one handle's reads, and fetches the blocks of the extents that
// a sequential reader will want next.
type readAhead struct {
	mu       sync.Mutex
	next     uint64 // the end of the furthest read
	streak   uint64
	fetched  uint64 // up to here
	active   bool   // it counts in Store.streams
	fetching sync.WaitGroup
}

func (a *readAhead) note(h *Handle, from, n, size uint64) {
	s := h.s
	a.mu.Lock()
	defer a.mu.Unlock()
	slack := min(a.streak, streakSlack)
	if from+slack < a.next || from > a.next+slack {
		a.next, a.streak, a.fetched = from+n, 0, 0
		a.setActive(s, false)
		return
	}
	a.next, a.streak = max(a.next, from+n), a.streak+n
	a.fetched = max(a.fetched, a.next)
	if a.setActive(s, a.streak >= minStreak && a.fetched < size); !a.active {
		return
	}
	// All readers' windows together must leave room in the cache.
	share := uint64(s.frameCacheBytes()) / 3 / uint64(max(s.streams.Load(), 1))
	window := min(16*a.streak, maxReadAhead, share)
	step := min(max(window/2, minStreak), MaxView-MaxView/8)
	for ; a.fetched+step <= a.next+window && a.fetched < size; a.fetched += step {
		at := a.fetched
		a.fetching.Go(func() {
			if p, err := s.planRead(h.ino, at, at+step); err == nil { // the reader will meet an error itself
				s.reader.Prefetch(p.refs, s.cfg.VerifyOnRead)
			}
		})
	}
}

// fetchNeighbours reads ahead from a small file to those that were written after it.
func (s *Store) fetchNeighbours(last cas.Ref) {
	if next := s.reader.Neighbours(last); len(next) > 0 {
		s.background.Go(func() { s.reader.Prefetch(next, false) })
	}
}

func (a *readAhead) setActive(s *Store, active bool) {
	if active && !a.active {
		s.streams.Add(1)
	} else if a.active && !active {
		s.streams.Add(-1)
	}
	a.active = active
}

func (a *readAhead) stop(s *Store) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.setActive(s, false)
	a.fetching.Wait()
}
