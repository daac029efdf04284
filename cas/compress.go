package cas

import (
	"bytes"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/pool"
)

const (
	// A frame takes blocks until it has a target size, from SmallFrame to LargeFrame.
	// Larger frames compress better, and cost more to read one block from. With their
	// last blocks, these two mostly fit buffers of 16 and 256 KiB.
	SmallFrame = 12 << 10
	LargeFrame = 192 << 10
	maxFrame   = LargeFrame + MaxBlock
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err) // only constant options get here
	}
	return v
}

// Frames carry no checksum of their own: their blocks are hashed.
var (
	encoders = sync.Pool{New: func() any {
		return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(512<<10), zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true),
			zstd.WithAllLitEntropyCompression(true)))
	}}
	decoders = sync.Pool{New: func() any {
		return must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderMaxMemory(16<<20), zstd.WithDecodeAllCapLimit(true)))
	}}
)

// compress calls use with the stored form of a frame, which lasts for the call.
func compress(raw []byte, use func(stored []byte)) {
	if incompressible(raw) {
		use(raw)
		return
	}
	scratch := pool.Get(len(raw) + 1024)
	defer pool.Put(scratch)
	enc := encoders.Get().(*zstd.Encoder)
	stored := enc.EncodeAll(raw, scratch[:0])
	encoders.Put(enc)
	if len(stored) >= len(raw) {
		stored = raw
	}
	use(stored)
}

// expandSlack is room past a frame's end that lets the decoder copy in whole words.
const expandSlack = 64

// expand fills raw from the stored form of a frame of that size. It may write to
// expandSlack bytes of raw's spare capacity.
func expand(raw, stored []byte) error {
	if len(stored) == len(raw) {
		copy(raw, stored)
		return nil
	}
	dec := decoders.Get().(*zstd.Decoder)
	defer decoders.Put(dec)
	out, err := dec.DecodeAll(stored, raw[:0:min(cap(raw), len(raw)+expandSlack)])
	if err != nil || len(out) != len(raw) {
		return codec.Corruptf("its frame does not decompress")
	}
	if len(out) > 0 && &out[0] != &raw[0] {
		copy(raw, out)
	}
	return nil
}

// minSampled is the smallest block that is worth a frame of its own.
const minSampled = 16 << 10

// incompressible guesses, from a sample, that a large block or a frame is not worth the
// compressor's time: its bytes are evenly spread, and not in a short cycle.
func incompressible(block []byte) bool {
	const (
		runs, run = 16, 64
		// The squared counts of 1,024 random bytes sum to 5,116, give or take 90.
		evenSpread = 5600
	)
	if len(block) < minSampled {
		return false
	}
	var counts [256]int32
	for i := range runs {
		for _, b := range block[i*(len(block)/runs):][:run] {
			counts[b]++
		}
	}
	var squares int32
	for _, n := range counts {
		squares += n * n
	}
	return squares < evenSpread && !bytes.Contains(block[8:minSampled/2+16], block[:8])
}
