package cas

import (
	"bytes"
	"reflect"

	chunkers "github.com/PlakarKorp/go-cdc-chunkers"
	_ "github.com/PlakarKorp/go-cdc-chunkers/chunkers/jc" // registers chunkerName
)

const (
	chunkerName = "jc-v1.1.0"
	// The chunker is shown only what follows a block's first lead bytes, so blocks
	// vary little in size. A byte is likelier to lie in a large block than in a small
	// one, and reading or changing it costs the whole block.
	lead = 42 << 10
)

var (
	chunkerOptions = &chunkers.ChunkerOpts{MinSize: MinBlock - lead, NormalSize: 8 << 10, MaxSize: MaxBlock - lead}
	chunker        = sliceChunker()
	zeroBlock      [MaxBlock]byte
)

// sliceChunker returns the algorithm itself, which cuts a slice in place and
// keeps no state. The library exports its interface, but hands out this version
// only inside a Chunker, which would copy every byte from a reader.
func sliceChunker() chunkers.ChunkerImplementation {
	c, err := chunkers.NewChunker(chunkerName, nil, chunkerOptions)
	if err != nil {
		panic(err) // the name and the options are constants
	}
	field := reflect.ValueOf(c).Elem().FieldByName("implementation")
	return *(*chunkers.ChunkerImplementation)(field.Addr().UnsafePointer())
}

// cutContent returns the length of the block at the start of data, or zero if
// that depends on bytes yet to come. The algorithm reads forwards, so a cut that
// it finds before the end of data stands whatever follows.
func cutContent(data []byte, final bool) int {
	data = data[:min(len(data), MaxBlock)]
	n := len(data)
	// Zeros hold no cut point, and the algorithm would visit each of them.
	if n > MinBlock && !isZero(data[MinBlock:]) {
		n = lead + chunker.Algorithm(chunkerOptions, data[lead:], n-lead)
	}
	if n == len(data) && n < MaxBlock && !final {
		return 0
	}
	return n
}

// isZero takes at most MaxBlock bytes.
func isZero(data []byte) bool { return bytes.Equal(data, zeroBlock[:len(data)]) }
