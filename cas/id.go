// Package cas owns content: how bytes are cut into blocks, what a block is
// called, how blocks are laid out in packs, and how packs are published and read.
// It knows nothing of files or reference counts.
package cas

import (
	"encoding/hex"
	"fmt"

	"github.com/zeebo/blake3"
)

// Width is the length in bytes of a store's block ids.
type Width uint8

// The widths that a store may have. Short is only for writers who trust each
// other: finding two blocks with one short id takes about 2^64 hashes.
const (
	Short Width = 16
	Full  Width = 32
)

// Valid reports whether w is Short or Full.
func (w Width) Valid() bool { return w == Short || w == Full }

// BlockID addresses content: its BLAKE3, cut to the store's width and padded
// with zeros.
type BlockID [32]byte

// Sum returns the id of data.
func (w Width) Sum(data []byte) BlockID {
	id := BlockID(blake3.Sum256(data))
	clear(id[w:])
	return id
}

// String gives the id in hex, without the padding of a short one.
func (id BlockID) String() string {
	if [Short]byte(id[Short:]) == [Short]byte{} {
		return hex.EncodeToString(id[:Short])
	}
	return hex.EncodeToString(id[:])
}

// Digest names a published pack: the full BLAKE3 of its bytes, at either width.
type Digest [32]byte

// DigestOf returns the name under which content is published.
func DigestOf(content []byte) Digest { return blake3.Sum256(content) }

// ParseDigest is the inverse of Digest.String.
func ParseDigest(s string) (Digest, error) {
	b, err := hex.DecodeString(s)
	if err != nil || len(b) != len(Digest{}) {
		return Digest{}, fmt.Errorf("%q is not the name of a pack", s)
	}
	return Digest(b), nil
}

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// ContentHash is the MD5 behind an S3 ETag. It is never an address.
type ContentHash [16]byte

func (h ContentHash) String() string { return hex.EncodeToString(h[:]) }

// StoreID is the random number that ties a store's packs to its metadata.
type StoreID [16]byte

func (id StoreID) String() string { return hex.EncodeToString(id[:]) }
