package store

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/outage"
	"github.com/qssfs/qssfs/internal/pool"
	"github.com/qssfs/qssfs/meta"
)

// A batch is blocks on their way into the store: hashed, matched, and if new added
// to the open pack. Its blocks stay pinned until it is committed or dropped.
type batch struct {
	// These two are kept only until it is done.
	blocks  []newBlock
	buffers [][]byte
	held    int // the buffers' size

	edits  []edit
	source []int // for each edit, the index of its block

	done sync.WaitGroup
	ids  []cas.BlockID // of the blocks that are not all zeros
	pins []*pin
}

type newBlock struct {
	data      []byte
	at        uint64 // where its first byte goes in the file
	scattered bool   // it is a short write over the middle of the file
}

// add appends a block that the edits will be parts of, and returns its index.
func (b *batch) add(block newBlock) int {
	b.blocks = append(b.blocks, block)
	return len(b.blocks) - 1
}

// put appends a block that lies whole in the file.
func (b *batch) put(block newBlock) { b.place(b.add(block), 0, len(block.data), block.at) }

// place says that length bytes of a block, from offset, lie in the file at at.
func (b *batch) place(block, offset, length int, at uint64) {
	b.edits = append(b.edits, edit{at, meta.Extent{Len: uint64(length), Data: uint64(length), Offset: uint32(offset)}})
	b.source = append(b.source, block)
}

// hold gives the batch a buffer from the pool that its blocks lie in.
func (b *batch) hold(buf []byte) { b.buffers, b.held = append(b.buffers, buf), b.held+cap(buf) }

func (b *batch) recycle() {
	for _, buf := range b.buffers {
		pool.Put(buf)
	}
	b.blocks, b.buffers = nil, nil
}

var zeros [cas.MaxBlock]byte

// hash names the blocks, and leaves out those of zeros: their edits become holes.
func (b *batch) hash(width cas.Width) {
	kept, index := b.blocks[:0], make([]int, len(b.blocks))
	for i, block := range b.blocks {
		if index[i] = -1; !bytes.Equal(block.data, zeros[:len(block.data)]) {
			index[i] = len(kept)
			kept, b.ids = append(kept, block), append(b.ids, width.Sum(block.data))
		}
	}
	b.blocks = kept
	for i := range b.edits {
		if e, block := &b.edits[i], index[b.source[i]]; block < 0 {
			e.Extent = meta.Extent{Len: e.Len}
		} else {
			e.Block = b.ids[block]
		}
	}
}

// ingest stores a hashed batch's blocks. Its new ones follow those of the batch before,
// so that a file lies in its packs in order.
func (s *Store) ingest(b, before *batch) {
	defer b.done.Done()
	defer b.recycle()
	data := b.blocks
	var made []int
	b.pins, made = s.pins.take(b.ids)
	missing, err := s.match(b.pins, data, made)
	slices.SortFunc(missing, func(i, j int) int { return cmp.Compare(data[i].at, data[j].at) })
	if before != nil {
		before.done.Wait()
	}
	if len(missing) > 0 {
		s.adding.Lock()
		for _, i := range missing {
			b.pins[i].ref = s.packer.Add(b.ids[i], data[i].data, b.frameSize(data[i]))
			b.pins[i].unnamed.Store(true)
		}
		s.adding.Unlock()
	}
	for _, i := range made {
		b.pins[i].err = err
		b.pins[i].resolved.Done()
	}
}

// frameSize keeps the frames of scattered blocks small. Whoever reads their file through needs a
// frame of every batch at once, and these must fit the cache, or cost little to read again.
func (b *batch) frameSize(block newBlock) int {
	const framesPerBatch = 32
	if !block.scattered {
		return cas.LargeFrame
	}
	return b.held / framesPerBatch
}

// match looks for the chosen blocks in the store, and returns those that it does not
// hold in good order.
func (s *Store) match(pins []*pin, data []newBlock, chosen []int) (missing []int, err error) {
	ids := make([]cas.BlockID, len(chosen))
	for k, i := range chosen {
		ids[k] = pins[i].ref.ID
	}
	s.prefetchBlocks(ids)
	var doubted []int
	var refs []cas.Ref
	var damaged bool
	err = s.db.View(func(r meta.Reader) error {
		pack, trusted := cas.PackNo(0), false
		for k, i := range chosen {
			var block meta.Block
			found, err := meta.Load(r, meta.BlockKey(ids[k], s.width), &block)
			if err == nil && found && block.Place.Pack != pack {
				pack = block.Place.Pack
				var use meta.PackUse
				err = meta.Require(r, meta.Key(meta.KindPackUse, pack), &use)
				trusted, damaged = s.trusts(&use), damaged || use.Damaged
			}
			switch {
			case err != nil:
				return err
			case !found:
				missing = append(missing, i)
			case !trusted:
				doubted, refs = append(doubted, i), append(refs, block.Ref(ids[k]))
			}
		}
		return nil
	})
	if errors.Is(err, outage.ErrUnavailable) {
		// The bytes will not be at hand when it is over, so they are stored in any case.
		for _, i := range chosen {
			pins[i].heals = true
		}
		return slices.Clone(chosen), nil
	} else if err != nil {
		return nil, err
	}
	reader := s.reader
	if damaged { // the cache may hold what storage has lost since
		reader = reader.Uncached()
	}
	reader.Read(refs, false, func(k int, stored []byte, err error) {
		if i := doubted[k]; err != nil || !bytes.Equal(stored, data[i].data) {
			pins[i].heals, missing = true, append(missing, i)
		}
	})
	return missing, nil
}

// trustFor is how long a pack that was written or read through is taken to be good.
const trustFor = 7 * 24 * time.Hour

// trusts reports whether a match in a pack may go unread. Whatever befell a disk
// while the store was closed, it is not inherited.
func (s *Store) trusts(use *meta.PackUse) bool {
	return !use.Damaged && use.Verified > s.opened && time.Since(time.Unix(0, use.Verified)) < trustFor
}
