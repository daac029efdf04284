package pool

import (
	"math/bits"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A slab is one huge page. A disk moves one three times as fast as 512 scattered
// pages, and the kernel copies to and from it with less work.
const (
	slabShift = 21
	slabSize  = 1 << slabShift
	minCarved = 64 << 10
	maxSpare  = 8 // slabs that are kept with nothing in them
)

type slab struct {
	mapping []byte // twice as large, so that an aligned slab lies in it
	bytes   []byte
	shift   int    // of the buffers that it is carved into
	used    uint32 // a bit for each
}

func (s *slab) full() bool { return bits.OnesCount32(s.used) == slabSize>>s.shift }

type slabTable struct {
	mu     sync.Mutex
	all    map[uintptr]*slab      // by address
	roomy  [slabShift + 1][]*slab // in use but not full, by shift
	spare  []*slab
	onGrow func()
}

var slabs = slabTable{all: map[uintptr]*slab{}}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// take returns nil for a size that is not carved, or if no memory can be mapped.
func (t *slabTable) take(shift int) []byte {
	if 1<<shift < minCarved || shift > slabShift {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.roomy[shift]) == 0 {
		s := t.empty()
		if s == nil {
			return nil
		}
		s.shift, t.roomy[shift] = shift, append(t.roomy[shift], s)
	}
	s := t.roomy[shift][0] // the oldest, so that the others can empty
	i := bits.TrailingZeros32(^s.used)
	if s.used |= 1 << i; s.full() {
		t.roomy[shift] = slices.Delete(t.roomy[shift], 0, 1)
	}
	return s.bytes[i<<shift : (i+1)<<shift : (i+1)<<shift]
}

func (t *slabTable) empty() *slab {
	if last := len(t.spare) - 1; last >= 0 {
		s := t.spare[last]
		t.spare = t.spare[:last]
		return s
	}
	mapping, err := unix.Mmap(-1, 0, 2*slabSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil
	}
	s := &slab{mapping: mapping, bytes: mapping[-address(mapping)%slabSize:][:slabSize]}
	_ = unix.Madvise(s.bytes, unix.MADV_HUGEPAGE) // small pages work too
	if t.all[address(s.bytes)] = s; t.onGrow != nil {
		go t.onGrow()
	}
	return s
}

// give reports whether the buffer was carved from a slab.
func (t *slabTable) give(b []byte) bool {
	if cap(b) < minCarved {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.all[address(b)&^(slabSize-1)]
	if s == nil {
		return false
	}
	bit := uint32(1) << (address(b) % slabSize >> s.shift)
	if s.used&bit == 0 {
		panic("pool: a buffer was given back twice")
	}
	roomy := &t.roomy[s.shift]
	if s.full() {
		*roomy = append(*roomy, s)
	}
	if s.used &^= bit; s.used == 0 {
		*roomy = slices.DeleteFunc(*roomy, func(other *slab) bool { return other == s })
		t.spare = append(t.spare, s)
		t.trim(maxSpare)
	}
	return true
}

func (t *slabTable) trim(keep int) {
	for ; len(t.spare) > keep; t.spare = t.spare[1:] {
		delete(t.all, address(t.spare[0].bytes))
		_ = unix.Munmap(t.spare[0].mapping) // it is a whole mapping
	}
}

// Trim gives the system back the slabs that hold no buffer.
func Trim() {
	slabs.mu.Lock()
	defer slabs.mu.Unlock()
	slabs.trim(0)
}

// Mapped returns how much memory the pool has beside Go's heap.
func Mapped() int {
	slabs.mu.Lock()
	defer slabs.mu.Unlock()
	return len(slabs.all) * slabSize
}

// OnGrowth has grown called, on a goroutine of its own, whenever Mapped rises.
func OnGrowth(grown func()) {
	slabs.mu.Lock()
	defer slabs.mu.Unlock()
	slabs.onGrow = grown
}
