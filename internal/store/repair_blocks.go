package store

import (
	"errors"
	"fmt"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// eachTOC visits the blocks of each pack from a number on whose table of contents can be read.
func (c *checker) eachTOC(from cas.PackNo, visit func(packInfo, []cas.Ref) error) error {
	return eachPack(c.ctx, c.r, func(p packInfo) error {
		if p.record == nil || p.no < from {
			return nil
		}
		refs, err := c.s.blocksOf(p)
		if cas.IsDamage(err) {
			return nil
		} else if err != nil {
			return err
		}
		return visit(p, refs)
	})
}

// reindex gives each good block in the packs a record, unless it has one that points
// to a good copy. The counts and tallies follow with the other records.
func (r *repair) reindex(checked *checker) error {
	if len(checked.bad) == 0 && !checked.badTrees && r.notes.salvageFrom == 0 {
		return nil
	}
	_, err := r.mendWith(func(c *checker) error {
		return c.eachTOC(1, func(_ packInfo, refs []cas.Ref) error {
			for _, ref := range refs {
				var b meta.Block
				key := meta.BlockKey(ref.ID, r.width)
				found, err := meta.Load(c.r, key, &b)
				if err == nil && !checked.isBad(ref.Place) && (!found || checked.isBad(b.Place)) {
					b.Size, b.Place = uint64(ref.Size), ref.Place
					err = c.fault(put(key, &b), "block %s was found in pack %d", ref.ID, ref.Pack)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	})
	if err == nil && r.rebuilt {
		err = r.countAfresh()
	}
	return err
}

// countAfresh gives a rebuilt index its counts in one walk, where the audit would
// take one for each million blocks. The audit follows, and mends what a kill leaves.
func (r *repair) countAfresh() error {
	counts := map[cas.BlockID]uint64{}
	flush := func() error {
		defer clear(counts)
		return r.update(func(t *txn) error {
			for id, n := range counts {
				var b meta.Block
				key := meta.BlockKey(id, r.width)
				if found, err := meta.Load(t, key, &b); err != nil {
					return err
				} else if b.Refs += n; found {
					t.Put(key, &b)
				}
			}
			return nil
		})
	}
	_, err := r.mendWith(func(c *checker) (failure error) {
		err := c.eachExtent(func(e *meta.Extent) {
			if e.IsBlock() && failure == nil {
				if counts[e.Block]++; len(counts) == stepBlocks {
					failure = flush()
				}
			}
		}, nil)
		return errors.Join(err, failure, flush())
	})
	return err
}

// salvage makes a file in lost+found of each pack's blocks that no file names, in the
// order in which they were written. That keeps them from the collector until their
// owner has seen them.
func (r *repair) salvage() error {
	if r.notes.salvageFrom == 0 {
		return nil
	}
	var files, size uint64
	_, err := r.mendWith(func(c *checker) error {
		return c.eachTOC(r.notes.salvageFrom, func(p packInfo, refs []cas.Ref) error {
			var edits []edit
			var at uint64
			for _, ref := range refs {
				if b, err := r.blockAt(c.r, ref); err != nil {
					return err
				} else if b != nil && b.Refs == 0 {
					edits, at = append(edits, edit{at, meta.Extent{Len: b.Size, Data: b.Size, Block: ref.ID}}), at+b.Size
				}
			}
			if at == 0 {
				return nil
			}
			files, size = files+1, size+at
			return r.updateAndTell(func(t *txn) error { return t.rescueBlocks(fmt.Sprintf("pack-%d", p.no), edits, at) })
		})
	})
	if files > 0 {
		r.notes.losses = append(r.notes.losses, fmt.Sprintf("%d bytes that no file names were kept as /%s/pack-*", size, lostAndFound))
	}
	return err
}
