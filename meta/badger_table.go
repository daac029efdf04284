package meta

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/fb"
	"github.com/dgraph-io/badger/v4/pb"
	"github.com/dgraph-io/badger/v4/y"
	"github.com/klauspost/compress/s2"
	"google.golang.org/protobuf/proto"

	"github.com/qssfs/qssfs/internal/codec"
)

// badgerTables stands between reads and the tables that are not known to be
// good, because Badger takes a bad block for a missing key or the end of a scan.
type badgerTables struct {
	suspects atomic.Pointer[[]*badgerSuspect] // unverified or damaged; never changed in place
}

type badgerSuspect struct {
	keys   keyRange
	damage func() []badgerDamage // reads the table, once
}

type badgerDamage struct {
	keys keyRange
	err  error
}

// between is the range from one versioned key through another.
func between(first, last []byte) keyRange {
	return keyRange{string(y.ParseKey(first)), string(y.ParseKey(last)) + "\x00"}
}

// distrust has each of tables verified before its keys are next read.
func (t *badgerTables) distrust(dir *badgerDir, tables []badger.TableInfo) {
	suspects := suspectTables(dir, tables)
	t.suspects.Store(&suspects)
}

func suspectTables(dir *badgerDir, tables []badger.TableInfo) (suspects []*badgerSuspect) {
	for _, info := range tables {
		keys := between(info.Left, info.Right)
		suspects = append(suspects, &badgerSuspect{keys, sync.OnceValue(func() []badgerDamage {
			return checkTable(dir.tablePath(info.ID), keys)
		})})
	}
	return suspects
}

// sound returns how far keys can be read, and the damage that lies there if
// that is short of their end.
func (t *badgerTables) sound(keys keyRange) (end string, err error) {
	old := t.suspects.Load()
	var cleared []*badgerSuspect
	for _, table := range *old {
		if !table.keys.overlaps(keys) {
			continue
		}
		if len(table.damage()) == 0 {
			cleared = append(cleared, table)
		}
		for _, damage := range table.damage() {
			if damage.keys.overlaps(keys) {
				keys.to, err = max(keys.from, damage.keys.from), &GapError{Range{damage.keys.from, damage.keys.to}, damage.err}
			}
		}
	}
	if cleared != nil {
		rest := slices.DeleteFunc(slices.Clone(*old), func(s *badgerSuspect) bool { return slices.Contains(cleared, s) })
		t.suspects.CompareAndSwap(old, &rest)
	}
	return keys.to, err
}

// settle verifies suspects, which must include every table in doubt, and from
// then on doubts only the damaged ones.
func (t *badgerTables) settle(ctx context.Context, suspects []*badgerSuspect) (err error) {
	var damaged []*badgerSuspect
	for _, table := range suspects {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if damage := table.damage(); len(damage) > 0 {
			damaged, err = append(damaged, table), errors.Join(err, damage[0].err)
		}
	}
	t.suspects.Store(&damaged)
	return err
}

// tableFile reads a table without Badger, whose own check panics on a bad
// block. The layout, with big-endian lengths:
//
//	table  blocks | index | index length u32 | seal
//	block  Snappy of: entries | seal
//	seal   protobuf of a CRC-32C | its length u32
type tableFile struct {
	*os.File
	index         *fb.TableIndex
	packed, plain []byte
}

// maxSeal is above the length of any seal, and the index length before it.
const maxSeal = 32

func openTableFile(path string) (*tableFile, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, codec.Corruptf("the table %s is missing", path)
	}
	if err != nil {
		return nil, err
	}
	t := &tableFile{File: f}
	if err := t.readIndex(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return t, nil
}

func (t *tableFile) readIndex() error {
	info, err := t.Stat()
	if err != nil {
		return err
	}
	bad := codec.Corruptf("the table %s has a bad index", t.Name())
	tail := make([]byte, maxSeal)
	if info.Size() < maxSeal {
		return bad
	}
	if _, err := t.ReadAt(tail, info.Size()-maxSeal); err != nil {
		return err
	}
	tail, sum, ok := cutSeal(tail)
	if !ok || len(tail) < 4 {
		return bad
	}
	end := info.Size() - maxSeal + int64(len(tail)) - 4
	size := int64(binary.BigEndian.Uint32(tail[len(tail)-4:]))
	if size == 0 || size > end {
		return bad
	}
	index := make([]byte, size)
	if _, err := t.ReadAt(index, end-size); err != nil {
		return err
	}
	if codec.Checksum(0, index) != sum {
		return bad
	}
	t.index = fb.GetRootAsTableIndex(index, 0)
	return nil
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

func (t *tableFile) block(i int) (block fb.BlockOffset) {
	t.index.Offsets(&block, i)
	return block
}

func (t *tableFile) checkBlock(i int) error {
	block := t.block(i)
	t.packed = slices.Grow(t.packed[:0], int(block.Len()))[:block.Len()]
	if _, err := t.ReadAt(t.packed, int64(block.Offset())); err != nil {
		return codec.Corruptf("the table %s is unreadable at byte %d: %v", t.Name(), block.Offset(), err)
	}
	if size, err := s2.DecodedLen(t.packed); err == nil && size <= 4*badgerMaxValue {
		t.plain, err = s2.Decode(t.plain[:cap(t.plain)], t.packed)
		if entries, sum, ok := cutSeal(t.plain); err == nil && ok && codec.Checksum(0, entries) == sum {
			return nil
		}
	}
	return codec.Corruptf("the table %s has a bad block at byte %d", t.Name(), block.Offset())
}

// checkTableEnd verifies what Badger reads as it opens a table, the index and
// the last block, and returns the table's newest version and its size.
func checkTableEnd(path string) (version uint64, size int64, err error) {
	t, err := openTableFile(path)
	if err != nil {
		return 0, 0, err
	}
	return t.index.MaxVersion(), int64(t.index.OnDiskSize()), errors.Join(t.checkBlock(t.index.OffsetsLength()-1), t.Close())
}

// checkTable returns the parts of a table that cannot be read, in order.
func checkTable(path string, keys keyRange) (damage []badgerDamage) {
	t, err := openTableFile(path)
	if err != nil {
		return []badgerDamage{{keys, err}}
	}
	defer func() { _ = t.Close() }() // only read
	for i, n := 0, t.index.OffsetsLength(); i < n; i++ {
		if err := t.checkBlock(i); err != nil {
			this, next := t.block(i), t.block(min(i+1, n-1))
			lost := between(this.KeyBytes(), next.KeyBytes())
			if i == n-1 {
				lost.to = keys.to
			}
			damage = append(damage, badgerDamage{lost, err})
		}
	}
	return damage
}
