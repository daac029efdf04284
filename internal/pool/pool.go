// Package pool recycles the large buffers that data moves through. They start on a
// page boundary, as uncached disk transfers need.
//
// The garbage collector does not see most of them, so each must be given back.
package pool

import (
	"math/bits"
	"sync"
	"unsafe"
)

// Sizes are powers of two from a page up. Those from minCarved to slabSize are
// carved from slabs. The Go allocator places the others at a multiple of the page size.
const minShift = 12

var onHeap [bits.UintSize]sync.Pool

// Get returns n bytes of any content.
func Get(n int) []byte {
	shift := max(bits.Len(uint(max(n, 1)-1)), minShift)
	if b := slabs.take(shift); b != nil {
		return b[:n]
	}
	if p, ok := onHeap[shift].Get().(*byte); ok {
		return unsafe.Slice(p, 1<<shift)[:n]
	}
	return make([]byte, n, 1<<shift)
}

// Put takes back what Get or Append returned, less any of its start, or nil.
func Put(b []byte) {
	if cap(b) > 0 && !slabs.give(b) {
		onHeap[bits.Len(uint(cap(b)))-1].Put(unsafe.SliceData(b))
	}
}

// Append is append for a buffer from the pool, or nil.
func Append(b, data []byte) []byte {
	if need := len(b) + len(data); need > cap(b) {
		grown := append(Get(need)[:0], b...)
		Put(b)
		b = grown
	}
	return append(b, data...)
}
