package cas

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/qssfs/qssfs/internal/codec"
)

func TestOnlyNoiseSkipsTheCompressor(t *testing.T) {
	rng := rand.NewChaCha8([32]byte{})
	noise := func(n int) []byte {
		data := make([]byte, n)
		_, _ = rng.Read(data)
		return data
	}
	for range 500 {
		if !incompressible(noise(minSampled)) {
			t.Fatal("noise went to the compressor")
		}
	}
	for name, block := range map[string][]byte{
		"text":             bytes.Repeat([]byte("the same few letters "), 3000),
		"a repeated page":  bytes.Repeat(noise(4099), 16),
		"noise with zeros": append(noise(50<<10), make([]byte, 6<<10)...),
	} {
		if incompressible(block) {
			t.Errorf("%s was not compressed", name)
		}
	}
}

func FuzzReadTOC(f *testing.F) {
	f.Add(Label(StoreID{1}, Short))
	f.Fuzz(func(t *testing.T, pack []byte) {
		if _, err := ReadTOC(bytes.NewReader(pack), int64(len(pack))); err != nil && !errors.Is(err, codec.ErrCorrupt) && !errors.Is(err, codec.ErrNewer) {
			t.Fatal(err)
		}
	})
}

func FuzzExpand(f *testing.F) {
	compress(bytes.Repeat([]byte("frame"), 200), func(stored []byte) { f.Add(bytes.Clone(stored), uint16(1000)) })
	f.Fuzz(func(t *testing.T, stored []byte, size uint16) {
		buf := make([]byte, int(size)+expandSlack+64)
		if err := expand(buf[:size], stored); err != nil && !errors.Is(err, codec.ErrCorrupt) {
			t.Fatal(err)
		}
		if !bytes.Equal(buf[len(buf)-64:], make([]byte, 64)) {
			t.Fatal("it wrote past its slack")
		}
	})
}
