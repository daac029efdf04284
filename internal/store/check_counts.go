package store

import (
	"errors"
	"fmt"
	"math"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// nowhere is the pack of the blocks that a repair could not find. Their records keep
// their counts, give EIO, and are healed by the next identical write.
const nowhere cas.PackNo = math.MaxInt64

// eachExtent visits the extents of every inode, part and piece.
func (c *checker) eachExtent(visit func(*meta.Extent), piece func(meta.PieceNo, *meta.Piece)) error {
	tree := func(t *meta.Tree) {
		for i := range t.Extents {
			visit(&t.Extents[i])
		}
	}
	return inTurn(
		every(c, meta.KindObject, func(_ string, o *meta.Object) { tree(&o.Tree) }),
		every(c, meta.KindPart, func(_ string, p *meta.Part) { tree(&p.Tree) }),
		every(c, meta.KindPiece, func(key string, p *meta.Piece) {
			if tree(&p.Tree); piece != nil {
				piece(meta.KeyNumber[meta.PieceNo](key), p)
			}
		}))
}

// extentOf returns the extent that names a piece.
func extentOf(no meta.PieceNo, p *meta.Piece) meta.Extent {
	e := meta.Extent{Piece: no}
	if e.Len, e.Data = p.Extents.Sum(); e.Len > 0 {
		e.Height = p.Extents[0].Height + 1
	}
	return e
}

// pieceCounts checks each piece's count, and that it fills the ranges that name it.
func (c *checker) pieceCounts() error {
	type fact struct {
		no          meta.PieceNo
		count, dead bool
		shape       meta.Extent
	}
	return audit(func(add func(fact, int64)) error {
		return inTurn(func() error {
			return c.eachExtent(func(e *meta.Extent) {
				if e.Height > 0 {
					add(fact{no: e.Piece, count: true}, 1)
					add(fact{no: e.Piece, shape: *e}, 1)
				}
			}, func(no meta.PieceNo, p *meta.Piece) {
				add(fact{no: no, count: true}, -int64(p.Refs))
				add(fact{no: no, shape: extentOf(no, p)}, -int64(p.Refs))
				add(fact{no: no, dead: true}, -one(p.Refs == 0))
			})
		}, every(c, meta.KindDeadPiece, func(key string, _ *meta.Marker) {
			add(fact{no: meta.KeyNumber[meta.PieceNo](key), dead: true}, 1)
		}))
	}, func(f fact, short int64) error {
		// A lost piece comes back empty. It fits no range, so it gives EIO, but the
		// files that name it can be deleted.
		var piece meta.Piece
		key, marker := meta.Key(meta.KindPiece, f.no), meta.Key(meta.KindDeadPiece, f.no)
		found, err := meta.Load(c.r, key, &piece)
		switch {
		case err != nil:
			return err
		case f.dead && short > 0:
			return c.fault(put(marker, nil, key), "piece %d is wrongly listed as dead", f.no)
		case f.dead:
			return c.fault(put(marker, &meta.Marker{}, key), "piece %d is dead, and not listed so", f.no)
		case f.count:
			if !found && c.repair != nil {
				c.repair.lose(fmt.Sprintf("piece %d of a file's map was lost", f.no))
			}
			piece.Refs += uint64(short)
			return c.fault(put(key, &piece), "piece %d has %d references, and counts %d", f.no, piece.Refs, piece.Refs-uint64(short))
		case short > 0 && f.shape != extentOf(f.no, &piece):
			c.locked(func() { c.badTrees = true })
			c.problem("piece %d, which maps %d bytes of a file, is lost", f.no, f.shape.Len)
		}
		return nil
	})
}

// blockCounts checks each block's count.
func (c *checker) blockCounts() error {
	wrong := 0
	err := audit(func(add func(cas.BlockID, int64)) error {
		return inTurn(func() error {
			return c.eachExtent(func(e *meta.Extent) {
				if e.IsBlock() {
					add(e.Block, 1)
				}
			}, nil)
		}, every(c, meta.KindBlock, func(key string, b *meta.Block) { add(meta.KeyBlock(key), -int64(b.Refs)) }))
	}, func(id cas.BlockID, short int64) error {
		if wrong++; c.repair == nil && wrong > maxListed { // the rest would take many walks to find
			c.locked(func() { c.badTrees = true })
			return errStop
		}
		key := meta.BlockKey(id, c.s.width)
		block := meta.Block{Size: cas.MaxBlock, Place: cas.Place{Pack: nowhere}}
		if found, err := meta.Load(c.r, key, &block); err != nil {
			return err
		} else if !found {
			c.locked(func() { c.badTrees = true })
		}
		block.Refs += uint64(short)
		return c.fault(put(key, &block), "block %s has %d references, and counts %d", id, block.Refs, block.Refs-uint64(short))
	})
	if errors.Is(err, errStop) {
		return nil
	}
	return err
}

// packTallies checks what each pack's tally says of the blocks in it.
func (c *checker) packTallies() error {
	live := map[cas.PackNo]uint64{}
	err := every(c, meta.KindBlock, func(_ string, b *meta.Block) { live[b.Place.Pack] += b.Size * uint64(one(b.Refs > 0)) })()
	compare := func(no cas.PackNo, use *meta.PackUse, exists bool) error {
		was := use.Live
		use.Live = live[no]
		if delete(live, no); exists && was == use.Live {
			return nil
		}
		return c.fault(put(packUseKey(no), use), "pack %d has %d bytes in use, and tallies %d", no, use.Live, was)
	}
	if err == nil {
		err = scan(c.ctx, c.r, meta.All(meta.KindPackUse), func(key string, use *meta.PackUse) error {
			return compare(meta.KeyNumber[cas.PackNo](key), use, true)
		})
	}
	for no := range live {
		if err == nil {
			err = compare(no, &meta.PackUse{Damaged: no == nowhere}, false)
		}
	}
	return err
}

// sums checks the totals of the store and of each realm.
func (c *checker) sums() error {
	var totals meta.Totals
	var packs meta.PackTotals
	var damaged uint64
	realms, counted := map[Ino]*meta.Bucket{}, map[Ino]*meta.Bucket{}
	err := inTurn(every(c, meta.KindBucket, func(key string, b *meta.Bucket) {
		recount := *b
		recount.Files, recount.Bytes = 0, 0
		realms[keyIno(key)], counted[keyIno(key)] = b, &recount
	}), every(c, meta.KindObject, func(key string, o *meta.Object) {
		totals.NextIno = keyIno(key) + 1
		if totals.Inodes++; !o.IsRegular() || o.Nlink == 0 {
			return
		}
		r := counted[o.Realm]
		if r != nil {
			r.Files, r.Bytes = r.Files+o.Nlink, r.Bytes+o.Size
		}
		if r != nil && r.Policy&meta.Frozen != 0 {
			totals.SnapshotBytes += o.Size
		} else {
			totals.Files, totals.Bytes = totals.Files+o.Nlink, totals.Bytes+o.Size
		}
		totals.DataBytes, totals.InlineBytes = totals.DataBytes+o.DataBytes(), totals.InlineBytes+uint64(len(o.Data))
	}), every(c, meta.KindPiece, func(key string, _ *meta.Piece) {
		totals.NextPiece = meta.KeyNumber[meta.PieceNo](key) + 1
	}), every(c, meta.KindBlock, func(_ string, b *meta.Block) {
		if b.Refs > 0 {
			totals.Blocks, totals.BlockBytes = totals.Blocks+1, totals.BlockBytes+b.Size
		}
	}), func() error {
		return eachPack(c.ctx, c.r, func(p packInfo) error {
			if damaged += uint64(one(p.Damaged)); p.record != nil {
				packs = meta.PackTotals{Last: p.no, Packs: packs.Packs + 1, Stored: packs.Stored + p.record.Size, Content: packs.Content + p.record.Content()}
			}
			return nil
		})
	})
	for root, r := range realms {
		if now := counted[root]; err == nil && (now.Files != r.Files || now.Bytes != r.Bytes) {
			err = c.fault(put(meta.Key(meta.KindBucket, root), now), "%q holds %d files and %d bytes, and counts %d and %d",
				r.Name, now.Files, now.Bytes, r.Files, r.Bytes)
		}
	}
	if err != nil {
		return err
	}
	c.locked(func() { c.report.Inodes, c.report.Blocks = totals.Inodes, totals.Blocks })
	return inTurn(func() error { return c.compareTotals(totals) }, func() error { return c.comparePacks(packs, damaged) })
}

func (c *checker) compareTotals(is meta.Totals) error {
	var said meta.Totals
	if err := meta.Require(c.r, meta.TotalsKey, &said); err != nil {
		return err
	}
	if is.NextIno, is.NextPiece = max(is.NextIno, said.NextIno, firstIno), max(is.NextPiece, said.NextPiece, 1); is == said {
		return nil
	}
	// The totals never stand still in a busy store, so they get the difference.
	return c.fault(mend{apply: func(t *txn) error {
		t.totals.NextIno, t.totals.NextPiece = max(t.totals.NextIno, is.NextIno), max(t.totals.NextPiece, is.NextPiece)
		for i, total := range t.totals.Sums() {
			*total += *is.Sums()[i] - *said.Sums()[i]
		}
		return nil
	}}, "the totals are %+v, and say %+v", is, said)
}

func (c *checker) comparePacks(is meta.PackTotals, damaged uint64) error {
	said, err := loadPackTotals(c.r)
	if err != nil {
		return err
	}
	if is.Last = max(is.Last, said.Last); is != said {
		if err := c.fault(put(meta.PackTotalsKey, &is), "the packs' totals are %+v, and say %+v", is, said); err != nil {
			return err
		}
	}
	upkeep, err := loadUpkeep(c.r)
	if was := upkeep.DamagedPacks; err == nil && was != damaged {
		upkeep.DamagedPacks = damaged
		return c.fault(put(meta.UpkeepKey, &upkeep), "%d packs are marked as damaged, and %d counted so", damaged, was)
	}
	return err
}
