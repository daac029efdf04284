package store

import "sync"

// A hold keeps an inode that has lost its last name. It is taken in the same view
// or operation that found the inode, so the reaper cannot come between.
type holdTable struct {
	mu      sync.Mutex
	counts  map[Ino]uint64
	orphans map[Ino]bool // held ones that the reaper will want
}

func (t *holdTable) take(ino Ino) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts, t.orphans = map[Ino]uint64{}, map[Ino]bool{}
	}
	t.counts[ino]++
}

func (t *holdTable) has(ino Ino) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[ino] > 0
}

// orphan notes new orphans, and reports whether the reaper can have any of them now.
func (t *holdTable) orphan(inodes []Ino) (free bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, ino := range inodes {
		if t.counts[ino] > 0 {
			t.orphans[ino] = true
		} else {
			free = true
		}
	}
	return free
}

func (t *holdTable) clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts, t.orphans = nil, nil
}

// Forget gives up n of the holds that Lookup, Create, Link and List have taken.
func (s *Store) Forget(ino Ino, n uint64) {
	t := &s.holds
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts[ino] > n {
		t.counts[ino] -= n
		return
	}
	if delete(t.counts, ino); t.orphans[ino] {
		delete(t.orphans, ino)
		s.chores.reap.kick()
	}
}
