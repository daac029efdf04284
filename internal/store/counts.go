package store

import (
	"maps"
	"slices"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

// counts gathers an operation's changes to reference counts. Those that cancel, as
// most do when a piece is replaced by one much like it, touch no record.
type counts struct {
	blocks map[cas.BlockID]int64
	pieces []map[meta.PieceNo]int64 // by height
	built  map[meta.PieceNo]meta.Extents
	stored map[cas.BlockID]*pin // the blocks that the operation's writer stored

	thinned    []cas.PackNo // packs that the collector should look at
	deadPieces bool
}

func (c *counts) thin(no cas.PackNo) {
	if n := len(c.thinned); n == 0 || c.thinned[n-1] != no {
		c.thinned = append(c.thinned, no)
	}
}

func (c *counts) add(extents meta.Extents, delta int64) {
	for i := range extents {
		switch e := &extents[i]; {
		case e.Height > 0:
			c.piecesAt(e.Height)[e.Piece] += delta
		case e.IsBlock():
			if c.blocks == nil {
				c.blocks = make(map[cas.BlockID]int64, len(extents))
			}
			c.blocks[e.Block] += delta
		}
	}
}

func (c *counts) piecesAt(height uint8) map[meta.PieceNo]int64 {
	for len(c.pieces) <= int(height) {
		c.pieces = append(c.pieces, map[meta.PieceNo]int64{})
	}
	return c.pieces[height]
}

// replace counts a change of an inode's or a part's root.
func (c *counts) replace(old, now meta.Extents) {
	if len(old) != len(now) || len(old) > 0 && &old[0] != &now[0] {
		c.add(old, -1)
		c.add(now, +1)
	}
}

func (c *counts) committed() {
	for _, p := range c.stored {
		p.unnamed.Store(false)
	}
}

// settleCounts writes the counts, from the top of the trees down.
func (t *txn) settleCounts() error {
	c := &t.counts
	// Pieces that die are taken apart here up to a bound, which covers the ones that
	// were rebuilt. The reaper does the rest.
	budget := 2*len(c.built) + 4
	if t.s.kept.Load() > 0 {
		budget = 0
	}
	for height := len(c.pieces) - 1; height > 0; height-- {
		for _, no := range slices.Sorted(maps.Keys(c.pieces[height])) {
			if err := t.settlePiece(no, c.pieces[height][no], &budget); err != nil {
				return err
			}
		}
	}
	return t.settleBlocks()
}

func (t *txn) settlePiece(no meta.PieceNo, delta int64, budget *int) error {
	key := meta.Key(meta.KindPiece, no)
	if extents, built := t.counts.built[no]; built {
		if delta > 0 {
			t.Insert(key, &meta.Piece{Refs: uint64(delta), Tree: meta.Tree{Width: t.s.width, Extents: extents}})
		} else {
			t.counts.add(extents, -1)
		}
		return nil
	}
	if delta == 0 {
		return nil
	}
	var piece meta.Piece
	if err := meta.Require(t, key, &piece); err != nil {
		return err
	}
	if piece.Refs == 0 {
		t.Delete(meta.Key(meta.KindDeadPiece, no))
	}
	if piece.Refs += uint64(delta); int64(piece.Refs) < 0 {
		return codec.Corruptf("piece %d has more references than its count", no)
	}
	if piece.Refs == 0 && *budget > 0 {
		*budget--
		t.dropPiece(no, &piece)
		return nil
	}
	if t.Put(key, &piece); piece.Refs == 0 {
		t.Insert(meta.Key(meta.KindDeadPiece, no), &meta.Marker{})
		t.counts.deadPieces = true
	}
	return nil
}

func (t *txn) dropPiece(no meta.PieceNo, piece *meta.Piece) {
	t.Delete(meta.Key(meta.KindPiece, no))
	t.counts.add(piece.Extents, -1)
}

// placement changes where blocks are and whether they are alive, and keeps each
// pack's tally of live bytes in step.
type placement struct {
	t    *txn
	uses map[cas.PackNo]*meta.PackUse
}

func (t *txn) placement() placement { return placement{t, map[cas.PackNo]*meta.PackUse{}} }

// tally adds a block to the live ones, if it is one, or takes it out.
func (p placement) tally(b *meta.Block, sign int64) error {
	use := p.uses[b.Place.Pack]
	if use == nil {
		use = &meta.PackUse{Verified: time.Now().UnixNano()}
		if _, err := meta.Load(p.t, meta.Key(meta.KindPackUse, b.Place.Pack), use); err != nil {
			return err
		}
		p.uses[b.Place.Pack] = use
	}
	if b.Refs > 0 {
		add(&use.Live, sign, b.Size)
		add(&p.t.totals.Blocks, sign, 1)
		add(&p.t.totals.BlockBytes, sign, b.Size)
	}
	return nil
}

// put replaces the record of a block, which was old, or nil if there was none.
func (p placement) put(key string, old, now *meta.Block) error {
	if old == nil {
		p.t.Insert(key, now)
		return p.tally(now, +1)
	}
	if p.t.Put(key, now); old.Place == now.Place && (old.Refs > 0) == (now.Refs > 0) {
		return nil
	}
	if old.Refs > 0 {
		p.t.counts.thin(old.Place.Pack)
	}
	if err := p.tally(old, -1); err != nil {
		return err
	}
	return p.tally(now, +1)
}

func (p placement) finish() {
	for no, use := range p.uses {
		p.t.Put(meta.Key(meta.KindPackUse, no), use)
	}
}

func (t *txn) settleBlocks() error {
	c := &t.counts
	var ids []cas.BlockID
	for id, delta := range c.blocks {
		if delta != 0 && c.stored[id] == nil {
			ids = append(ids, id)
		}
	}
	t.s.prefetchBlocks(ids)
	for id := range c.stored {
		ids = append(ids, id)
	}
	if len(ids) == 0 {
		return nil
	}
	places := t.placement()
	for _, id := range ids {
		if err := t.settleBlock(places, id); err != nil {
			return err
		}
	}
	places.finish()
	return nil
}

func (t *txn) settleBlock(places placement, id cas.BlockID) error {
	key := meta.BlockKey(id, t.s.width)
	var old *meta.Block
	var now meta.Block
	// A block that was stored anew and has a record is taking a damaged one's place.
	p := t.counts.stored[id]
	unnamed := p != nil && p.unnamed.Load()
	var found bool
	var err error
	if !unnamed {
		found, err = true, meta.Require(t, key, &now)
	} else if p.heals {
		found, err = meta.Load(t, key, &now)
	}
	if err != nil {
		return err
	} else if found {
		old = new(now)
	}
	if unnamed {
		now.Size, now.Place = uint64(p.ref.Size), p.ref.Place
	}
	if now.Refs += uint64(t.counts.blocks[id]); int64(now.Refs) < 0 {
		return codec.Corruptf("block %s has more references than its count", id)
	}
	return places.put(key, old, &now)
}

// prefetchBlocks lets a distant backend fetch many block records at once.
func (s *Store) prefetchBlocks(ids []cas.BlockID) {
	if len(ids) < 2 {
		return
	}
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = meta.BlockKey(id, s.width)
	}
	s.db.Backend().Prefetch(keys)
}
