package meta

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"runtime/debug"
	"slices"
	"sort"

	"github.com/dgraph-io/badger/v4/fb"
	"github.com/dgraph-io/badger/v4/pb"
	"github.com/dgraph-io/badger/v4/y"
	"github.com/klauspost/compress/s2"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/qssfs/qssfs/internal/codec"
)

// badgerTable reads one of Badger's tables. Badger's own reader takes a bad block
// for a missing key, and trusts the index for as long as the table is open.
//
//	table  blocks | index | index length | seal
//	block  Snappy of: entries | their offsets, native u32 | their number | seal
//	entry  bytes shared with the first key, other bytes, native u16 | those | y.ValueStruct
//	seal   protobuf of a CRC-32C | its length
//
// Lengths and numbers are big-endian u32. A key ends in its version, newest first.
type badgerTable struct {
	path        string
	mapped      []byte
	id          uint64
	size, count int64 // in bytes, in entries
	first, last string
	// The versions that it spans. oldest holds only at level 0, where the last
	// entry is the stamp of the first transaction.
	oldest, newest uint64

	// The index stays in the file, where it can rot. So each part that is used is
	// compared with a sum taken when the whole was verified.
	index      *fb.TableIndex
	placeSums  []uint32
	filter     []byte
	filterSums []uint32
	probes     byte
}

// filterStretch is how many bytes of a Bloom filter share a sum.
const filterStretch = 128

// openBadgerTable verifies the index and the last block. Badger reads the same as it
// opens, and panics on some damage.
func openBadgerTable(path string, id uint64) (*badgerTable, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, codec.Corruptf("the table %s is missing", path)
	} else if err != nil {
		return nil, err
	}
	t := &badgerTable{path: path, id: id}
	info, err := f.Stat()
	if err == nil && info.Size() > 0 {
		t.size = info.Size()
		t.mapped, err = unix.Mmap(int(f.Fd()), 0, int(t.size), unix.PROT_READ, unix.MAP_SHARED)
	}
	if err = errors.Join(err, f.Close()); err == nil && !survives(t.sumIndex) {
		err = t.badIndex()
	}
	var end badgerBlock
	if err == nil {
		end, err = t.block(len(t.placeSums) - 1)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	row := end.row(end.len() - 1)
	t.last, t.oldest = row.key, row.version
	return t, nil
}

func (t *badgerTable) close() { _ = unix.Munmap(t.mapped) } // fails only if it is not mapped

// survives runs read on a mapping, which damage can make fault, or index out of range.
func survives(read func() bool) (good bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	return read()
}

func (t *badgerTable) badIndex() error {
	return codec.Corruptf("the table %s has a bad index", t.path)
}

func (t *badgerTable) sumIndex() bool {
	rest, sum, ok := cutSeal(t.mapped)
	if !ok {
		return false
	}
	end := len(rest) - 4
	index := rest[end-int(binary.BigEndian.Uint32(rest[end:])) : end]
	if codec.Checksum(0, index) != sum {
		return false
	}
	t.index = fb.GetRootAsTableIndex(index, 0)
	t.placeSums = make([]uint32, t.index.OffsetsLength())
	for i := range t.placeSums {
		t.placeSums[i] = t.place(i).sum
	}
	filter := t.index.BloomFilterBytes()
	t.filter, t.probes = filter[:len(filter)-1], filter[len(filter)-1]
	for stretch := range slices.Chunk(t.filter, filterStretch) {
		t.filterSums = append(t.filterSums, codec.Checksum(0, stretch))
	}
	t.first, t.newest, t.count = string(t.place(0).first), t.index.MaxVersion(), int64(t.index.KeyCount())
	return true
}

func cutSeal(data []byte) (rest []byte, sum uint32, ok bool) {
	end := int64(len(data)) - 4
	if end < 0 {
		return nil, 0, false
	}
	start := end - int64(binary.BigEndian.Uint32(data[end:]))
	var seal pb.Checksum
	if start < 0 || proto.Unmarshal(data[start:end], &seal) != nil || seal.Algo != pb.Checksum_CRC32C || seal.Sum>>32 != 0 {
		return nil, 0, false
	}
	return data[:start], uint32(seal.Sum), true
}

// blockPlace is an entry of the index. It may be used only within survives.
type blockPlace struct {
	first             []byte
	offset, size, sum uint32
}

func (t *badgerTable) place(i int) blockPlace {
	var b fb.BlockOffset
	t.index.Offsets(&b, i)
	first, offset, size := y.ParseKey(b.KeyBytes()), b.Offset(), b.Len()
	return blockPlace{first, offset, size, codec.Checksum(offset+size*0x9e3779b1, first)}
}

// lacks is the negation of y.Filter.MayContain, but believes only a verified zero.
func (t *badgerTable) lacks(hash uint32) bool {
	return survives(func() bool { return t.filterLacks(hash) })
}

func (t *badgerTable) filterLacks(hash uint32) bool {
	for step, left := hash>>17|hash<<15, t.probes; left > 0; hash, left = hash+step, left-1 {
		if bit := hash % uint32(8*len(t.filter)); t.filter[bit/8]&(1<<(bit%8)) == 0 {
			i := int(bit / 8 / filterStretch)
			stretch := t.filter[i*filterStretch : min((i+1)*filterStretch, len(t.filter))]
			return codec.Checksum(0, stretch) == t.filterSums[i]
		}
	}
	return false
}

// find returns the last block that starts before key, or else the first.
func (t *badgerTable) find(key string) (block int, err error) {
	if !survives(func() bool {
		good := true
		block = sort.Search(len(t.placeSums)-1, func(i int) bool {
			p := t.place(i + 1)
			good = good && p.sum == t.placeSums[i+1]
			return string(p.first) >= key
		})
		return good
	}) {
		return 0, t.badIndex()
	}
	return block, nil
}

// keysOf returns what a block may hold: the versions of a key can lie in two.
func (t *badgerTable) keysOf(block int) Range {
	keys := Range{t.first, t.last + "\x00"}
	survives(func() bool { // with a bad index, any of the table's
		if p := t.place(block); p.sum == t.placeSums[block] {
			keys.From = string(p.first)
		}
		if block+1 < len(t.placeSums) {
			if p := t.place(block + 1); p.sum == t.placeSums[block+1] {
				keys.To = string(p.first) + "\x00"
			}
		}
		return true
	})
	return keys
}

func (t *badgerTable) block(i int) (block badgerBlock, err error) {
	var p blockPlace
	if !survives(func() bool { p = t.place(i); return p.sum == t.placeSums[i] }) {
		return nil, t.badIndex()
	}
	if !survives(func() bool { block = unpackBlock(t.mapped[p.offset:][:p.size]); return block != nil }) {
		return nil, codec.Corruptf("the table %s has a bad block at byte %d", t.path, p.offset)
	}
	return block, nil
}

// badgerBlock is a verified block, less its seal.
type badgerBlock []byte

// unpackBlock returns nil for a bad block.
func unpackBlock(packed []byte) badgerBlock {
	if size, err := s2.DecodedLen(packed); err != nil || size > 4*badgerMaxValue {
		return nil
	}
	plain, err := s2.Decode(nil, packed)
	if block, sum, ok := cutSeal(plain); err == nil && ok && len(block) > 0 && codec.Checksum(0, block) == sum {
		return block
	}
	return nil
}

func (b badgerBlock) len() int { return int(binary.BigEndian.Uint32(b[len(b)-4:])) }

// entry appends an entry's versioned key to buf, and returns the rest of it too.
func (b badgerBlock) entry(i int, buf []byte) (key, rest []byte) {
	end := len(b) - 4 - 4*b.len()
	offsets := b[end+4*i : len(b)-4]
	if len(offsets) > 4 {
		end = int(binary.NativeEndian.Uint32(offsets[4:]))
	}
	entry := b[binary.NativeEndian.Uint32(offsets):end:end]
	shared, own := int(binary.NativeEndian.Uint16(entry)), int(binary.NativeEndian.Uint16(entry[2:]))
	return append(append(buf, b[4:4+shared]...), entry[4:4+own]...), entry[4+own:]
}

// find returns the first entry that is not before key.
func (b badgerBlock) find(key string) int {
	return sort.Search(b.len(), func(i int) bool {
		found, _ := b.entry(i, make([]byte, 0, 64))
		return string(y.ParseKey(found)) >= key
	})
}

func (b badgerBlock) row(i int) badgerRow {
	key, rest := b.entry(i, make([]byte, 0, 64))
	var stored y.ValueStruct
	if stored.Decode(rest); stored.Meta&badgerDeleted != 0 {
		stored.Value = nil
	}
	return badgerRow{key: string(y.ParseKey(key)), value: stored.Value, version: y.ParseTs(key)}
}
