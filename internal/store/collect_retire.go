package store

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/pool"
	"github.com/qssfs/qssfs/meta"
)

// A pack is retired in four steps, and a crash after any leaves the rest to the next
// collection: its live blocks move; the records that name it go; their new pack is
// published and the journal flushed; the file goes, and last its own record.

var errBusy = errors.New("a writer is using the pack")

// emptiedPack is one that no record names any more.
type emptiedPack struct {
	packInfo
	moved uint64 // about what its live blocks take in their new pack
}

// retire takes a pack that is not open through the first two steps. What stands in
// the way of this pack alone is no error.
func (c *collection) retire(no cas.PackNo) error {
	switch err := c.evacuate(no); {
	case errors.Is(err, errBusy):
		c.later(no, time.Now())
	case errors.Is(err, codec.ErrCorrupt), disk.IsFull(err):
		if disk.IsFull(err) {
			c.collector.note(time.Time{}, no)
		} else if c.effort != thorough {
			c.log.Warn("a pack cannot be collected", "pack", no, "cause", err)
		}
		c.report.Kept = listed(c.report.Kept, fmt.Sprintf("pack %d: %v", no, err))
	case err != nil:
		return err
	}
	// Packs share a flush and a new pack, unless their room is needed.
	d, err := c.space.look()
	if err == nil && (len(c.emptied) >= 64 || c.emptiedBytes >= min(minus(d.Free, floor(d))/16+tinyStored, 256<<20)) {
		return c.removeEmptied()
	}
	return err
}

func (c *collection) evacuate(no cas.PackNo) error {
	if c.awaitsNames(no) {
		return errBusy
	}
	p, err := c.packInfo(no)
	if err != nil || p.record == nil && !p.named {
		return err
	}
	e := emptiedPack{packInfo: p}
	if p.Live > 0 && p.record != nil {
		e.moved = uint64(float64(p.record.Size) * min(float64(p.Live)/float64(p.record.Content()), 1))
		if d, err := c.space.look(); err != nil {
			return err
		} else if d.Free < e.moved+2*stepBytes {
			return errFull
		}
	}
	refs, err := c.contents(p)
	if err == nil && p.Live > 0 {
		err = c.moveLive(p, refs)
	}
	if err == nil {
		err = c.forget(no, refs)
	}
	if err == nil && p.record != nil {
		c.emptied, c.emptiedBytes = append(c.emptied, e), c.emptiedBytes+p.record.Size
	}
	return err
}

// contents returns every block whose record may point into a pack.
func (c *collection) contents(p packInfo) ([]cas.Ref, error) {
	if p.record != nil {
		refs, err := c.blocksOf(p)
		if !cas.IsDamage(err) {
			return refs, err
		}
		if errors.Is(err, fs.ErrNotExist) && !p.named {
			return nil, nil // a crash came before the last step
		}
		if p.named && !p.Damaged {
			c.markDamaged(p.no)
		}
		if errors.Is(err, fs.ErrNotExist) && p.Live > 0 {
			return nil, codec.Corruptf("its file is missing")
		}
	}
	found, err := searchIndex(c.ctx, current{c.db}, p.no)
	return found[p.no], err
}

func (c *collection) prefetch(refs []cas.Ref) {
	ids := make([]cas.BlockID, len(refs))
	for i, ref := range refs {
		ids[i] = ref.ID
	}
	c.prefetchBlocks(ids)
}

// moveLive moves the live blocks that can be read to the open pack, in their order.
func (c *collection) moveLive(p packInfo, refs []cas.Ref) error {
	var frames cas.Frames
	if p.record != nil {
		frames = p.record.Frames
	}
	var live []cas.Ref
	for page := range slices.Chunk(refs, stepBlocks) {
		c.prefetch(page)
		for _, ref := range page {
			if b, err := c.blockAt(current{c.db}, ref); err != nil {
				return err
			} else if b != nil && b.Refs > 0 {
				live = append(live, ref)
			}
		}
	}
	bad := len(live)
	err := inSteps(c.ctx, live, func(step []cas.Ref) error {
		start := time.Now()
		moved, err := c.move(step, frames)
		if bad -= moved; c.effort == gentle {
			pause(c.ctx, 2*time.Since(start))
		}
		return err
	})
	if err == nil && bad > 0 {
		c.markDamaged(p.no)
		return codec.Corruptf("%d of its blocks are in use and cannot be read", bad)
	}
	return err
}

// move copies the blocks that are good, and returns how many were.
func (c *collection) move(refs []cas.Ref, frames cas.Frames) (int, error) {
	if c.kept.Load() > 0 {
		return 0, errKept
	}
	var from, to []cas.Ref
	var buf []byte
	defer func() { pool.Put(buf) }()
	err := c.readStored(refs, func(i int, data []byte) {
		if data != nil {
			from, buf = append(from, refs[i]), pool.Append(buf, data)
		}
	})
	if err != nil {
		return 0, err
	}
	c.adding.Lock()
	rest := buf
	for _, ref := range from {
		to, rest = append(to, c.packer.Add(ref.ID, rest[:ref.Size], frames.SizeFor(ref))), rest[ref.Size:]
	}
	c.adding.Unlock()
	notes, err := c.notes(to)
	if err != nil {
		return 0, err
	}
	return len(from), c.reclaim(c.ctx, func(t *txn) error {
		t.Note(notes)
		places := t.placement()
		for i, ref := range from {
			old, err := c.blockAt(t, ref)
			if old != nil {
				err = places.put(meta.BlockKey(ref.ID, c.width), old, &meta.Block{Size: old.Size, Place: to[i].Place, Refs: old.Refs})
			}
			if err != nil {
				return err
			}
		}
		places.finish()
		return nil
	})
}

// forget deletes the records that name a pack. Each goes only while its own count
// and the pack's tally both say that it is dead, and no writer has matched it.
func (c *collection) forget(no cas.PackNo, refs []cas.Ref) error {
	step := func(change func(*txn) error) error {
		c.pins.gate.Lock()
		defer c.pins.gate.Unlock()
		return c.reclaim(c.ctx, func(t *txn) error {
			var use meta.PackUse
			if _, err := meta.Load(t, packUseKey(no), &use); err != nil {
				return err
			} else if use.Live > 0 {
				return errBusy
			}
			return change(t)
		})
	}
	for page := range slices.Chunk(refs, stepBlocks) {
		c.prefetch(page)
		if err := step(func(t *txn) error { return t.forgetBlocks(page) }); err != nil {
			return c.explain(no, refs, err)
		}
	}
	return c.explain(no, refs, step(func(t *txn) error {
		err := t.changeUse(no, func(use *meta.PackUse) { use.Damaged = false })
		t.Delete(packUseKey(no))
		return err
	}))
}

func (t *txn) forgetBlocks(refs []cas.Ref) error {
	for _, ref := range refs {
		var b meta.Block
		key := meta.BlockKey(ref.ID, t.s.width)
		switch found, err := meta.Load(t, key, &b); {
		case err != nil:
			return err
		case !found || b.Place.Pack != ref.Pack:
		case b.Refs > 0:
			return codec.Corruptf("block %s is in use, though the pack's tally says that none is", ref.ID)
		case t.s.pins.has(ref.ID):
			return errBusy
		default:
			t.Delete(key)
		}
	}
	return nil
}

// explain tells a pack that a writer has revived, which is worth another try, from
// one whose tally is wrong. It passes other errors on.
func (c *collection) explain(no cas.PackNo, refs []cas.Ref, cause error) error {
	if !errors.Is(cause, errBusy) {
		return cause
	}
	snapshot, err := c.db.Snapshot()
	if err != nil {
		return err
	}
	defer snapshot.Close()
	p, err := loadPack(snapshot, no)
	if err != nil {
		return err
	}
	live, err := c.liveBytes(snapshot, refs)
	if err == nil && live != p.Live {
		return codec.Corruptf("its tally says that %d bytes are in use, but its blocks say %d", p.Live, live)
	}
	return errors.Join(cause, err)
}

// liveBytes sums the blocks that are counted, and kept where refs say.
func (s *Store) liveBytes(r meta.Reader, refs []cas.Ref) (live uint64, err error) {
	for _, ref := range refs {
		if b, err := s.blockAt(r, ref); err != nil {
			return 0, err
		} else if b != nil && b.Refs > 0 {
			live += b.Size
		}
	}
	return live, nil
}

// removeEmptied takes the last two steps.
func (c *collection) removeEmptied() error {
	emptied := c.emptied
	if c.emptied, c.emptiedBytes = nil, 0; len(emptied) == 0 {
		return nil
	}
	// Or else damage to the journal, where the open pack lies, would cost old files.
	if slices.ContainsFunc(emptied, func(p emptiedPack) bool { return p.Live > 0 }) {
		if err := c.publish(); err != nil {
			return err
		}
	}
	if err := c.Sync(); err != nil {
		return err
	}
	for _, p := range emptied {
		if err := c.removePack(p.record.Digest); err != nil {
			return err
		}
		err := c.update(func(t *txn) error {
			t.Delete(meta.Key(meta.KindPack, p.no))
			return t.countPack(p.no, p.record, -1)
		})
		if err != nil {
			return err
		}
		c.count(p.record.Size, p.moved)
	}
	return nil
}

func (c *collection) count(size, moved uint64) {
	r := &c.report
	r.RemovedPacks, r.FreedBytes, r.MovedBytes = r.RemovedPacks+1, r.FreedBytes+size-moved, r.MovedBytes+moved
	if moved > 0 {
		r.RewrittenPacks++
	}
	c.counters.collected.Add(1)
	c.counters.freed.Add(size - moved)
	c.counters.moved.Add(moved)
}
