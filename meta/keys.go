package meta

import (
	"encoding/binary"

	"github.com/qssfs/qssfs/cas"
)

// Kind is the first byte of a key, and says what its value is. Numbers in keys
// are big-endian, so that they sort.
type Kind byte

// The kinds of key, each with the rest of the key and its value.
const (
	KindXattr     Kind = 'a' // inode, name: Xattr
	KindBlock     Kind = 'b' // block id: Block
	KindEntry     Kind = 'd' // directory, name: Entry
	KindObject    Kind = 'i' // inode: Object
	KindBucket    Kind = 'k' // inode of its root: Bucket
	KindListing   Kind = 'l' // directory, position: Listing
	KindPart      Kind = 'm' // inode of the upload, part number: Part
	KindOrphan    Kind = 'o' // inode: Marker
	KindPack      Kind = 'p' // pack number: cas.Pack; number zero: PackTotals
	KindTotals    Kind = 't' // nothing: Totals
	KindPackUse   Kind = 'u' // pack number: PackUse
	KindPiece     Kind = 'x' // piece number: Piece
	KindDeadPiece Kind = 'y' // piece number: Marker
)

// The keys of which there is one.
const (
	TotalsKey     = string(rune(KindTotals))
	PackTotalsKey = string(rune(KindPack)) + "\x00\x00\x00\x00\x00\x00\x00\x00"
	stateKey      = "_STORE_STATE"
)

// Key returns the key of a kind that one number follows, or the prefix of those
// in which more follows.
func Key[N ~uint64](kind Kind, n N) string { return NamedKey(kind, n, "") }

// NamedKey returns the key of a kind that a number and a name follow.
func NamedKey[N ~uint64](kind Kind, n N, name string) string {
	prefix := [9]byte{byte(kind)}
	binary.BigEndian.PutUint64(prefix[1:], uint64(n))
	return string(prefix[:]) + name
}

// PairKey returns the key of a kind that two numbers follow.
func PairKey[N ~uint64](kind Kind, n N, second uint64) string {
	return NamedKey(kind, n, string(binary.BigEndian.AppendUint64(make([]byte, 0, 8), second)))
}

// BlockKey returns the key of a block's record.
func BlockKey(id cas.BlockID, width cas.Width) string {
	return string(rune(KindBlock)) + string(id[:width])
}

// KeyNumber returns the number that follows a key's kind.
func KeyNumber[N ~uint64](key string) N { return N(binary.BigEndian.Uint64([]byte(key[1:9]))) }

// KeyName returns the name in a NamedKey.
func KeyName(key string) string { return key[9:] }

// KeySecond returns the second number in a PairKey.
func KeySecond(key string) uint64 { return binary.BigEndian.Uint64([]byte(key[9:17])) }

// KeyBlock returns the id in a BlockKey.
func KeyBlock(key string) (id cas.BlockID) {
	copy(id[:], key[1:])
	return id
}

// Range is the keys in [From, To).
type Range struct{ From, To string }

// All returns the range of every key of a kind.
func All(kind Kind) Range { return Range{string(rune(kind)), string(rune(kind + 1))} }

// Under returns the range of the keys of a kind that start with the number n.
func Under[N ~uint64](kind Kind, n N) Range { return Range{Key(kind, n), Key(kind, n+1)} }

func (r Range) has(key string) bool { return r.From <= key && key < r.To }

// Starting returns the part of the range from key on.
func (r Range) Starting(key string) Range { return Range{max(r.From, key), r.To} }

// After returns the part of the range that follows key.
func (r Range) After(key string) Range { return r.Starting(key + "\x00") }
