package pool

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestBuffersAreAlignedApartAndGivenBack(t *testing.T) {
	rng, held := rand.New(rand.NewPCG(1, 1)), map[byte][]byte{}
	release := func(tag byte) {
		if b := held[tag]; bytes.Count(b, []byte{tag}) != len(b) {
			t.Fatalf("a buffer of %d bytes was overwritten", len(b))
		}
		Put(held[tag])
	}
	for range 2000 {
		tag, n := byte(rng.IntN(64)), 1+rng.IntN(1<<rng.IntN(23))
		release(tag)
		if held[tag] = Append(nil, bytes.Repeat([]byte{tag}, n)); address(held[tag])%4096 != 0 {
			t.Fatalf("a buffer of %d bytes is at %#x", n, address(held[tag]))
		}
	}
	if Mapped() == 0 {
		t.Fatal("no slab was used")
	}
	for tag := range held {
		release(tag)
	}
	if Trim(); Mapped() != 0 {
		t.Fatalf("%d bytes stay mapped", Mapped())
	}
}
