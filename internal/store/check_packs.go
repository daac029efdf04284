package store

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"slices"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

// badRanges are the first and last offsets of each run of bad blocks in a pack.
type badRanges [][2]uint32

var wholePack = badRanges{{0, math.MaxUint32}}

func (c *checker) isBad(at cas.Place) bool {
	return at.Pack == nowhere ||
		slices.ContainsFunc(c.bad[at.Pack], func(r [2]uint32) bool { return r[0] <= at.Offset && at.Offset <= r[1] })
}

func (c *checker) headers() error {
	inside, err := c.r.Get(header.Key)
	if err != nil {
		return err
	}
	if !bytes.Equal(inside, c.s.header.Bytes()) {
		return codec.Corruptf("the header in the metadata has changed")
	}
	outside, err := header.Read(c.s.root)
	switch {
	case isHeaderFault(err):
		c.problem("%v", err)
	case err != nil:
		return err
	case outside != c.s.header:
		c.problem("%s differs from the header in the metadata", header.FileName)
	}
	return nil
}

// shelved lists the shelf, which may go on reading a deleted file that it has open.
func (c *checker) shelved() (digestSet, error) {
	present := digestSet{}
	return present, c.s.shelf.List(func(id cas.Digest, _ int64) error {
		present.add(id)
		return c.ctx.Err()
	})
}

// packs reads every pack, and finds the blocks that are bad.
func (c *checker) packs() error {
	var totals meta.PackTotals
	if _, err := meta.Load(c.r, meta.PackTotalsKey, &totals); err != nil {
		return err
	}
	present, err := c.shelved()
	if err != nil {
		return err
	}
	var unlisted []cas.PackNo // whose table of contents does not give the blocks in use
	err = onAllCores(func(start func(func() error) error) error {
		return eachPack(c.ctx, c.r, func(p packInfo) error {
			return start(func() error {
				settled, err := c.pack(p, present)
				c.locked(func() {
					if !settled {
						unlisted = append(unlisted, p.no)
					}
					if p.record != nil {
						c.report.Packs, c.report.Bytes = c.report.Packs+1, c.report.Bytes+p.record.Size
					}
					if c.progress != nil {
						c.progress(c.report.Bytes, max(totals.Stored, c.report.Bytes))
					}
				})
				return err
			})
		})
	})
	for packs := range slices.Chunk(unlisted, 32) {
		if err == nil {
			err = c.searchPacks(packs)
		}
	}
	return err
}

// pack reports whether it has seen to all of a pack's blocks that are in use.
func (c *checker) pack(p packInfo, present digestSet) (settled bool, err error) {
	if p.record == nil {
		if p.no == nowhere && p.Live > 0 {
			c.problem("blocks that files need are lost")
			c.locked(func() { c.bad[nowhere] = wholePack })
		}
		return p.no == nowhere || p.Live == 0, nil
	}
	refs, flaw := []cas.Ref(nil), fs.ErrNotExist
	if present.has(p.record.Digest) {
		refs, flaw = c.s.verifyPack(p)
	}
	switch missing := errors.Is(flaw, fs.ErrNotExist); {
	case missing && (!p.named || c.gone(packUseKey(p.no))):
		return true, nil // a collector, perhaps another machine's, has removed it
	case missing:
		c.problem("pack %d (%s) is missing", p.no, p.record.Digest)
		c.locked(func() { c.bad[p.no] = wholePack })
		c.mark(p, true)
		return true, nil
	case cas.IsDamage(flaw):
		c.problem("pack %d (%s): %v", p.no, p.record.Digest, flaw)
		if _, err := c.findBad(refs); err != nil {
			return true, err
		}
	case flaw != nil:
		return true, flaw
	}
	c.mark(p, flaw != nil)
	live, err := c.s.liveBytes(c.r, refs)
	return live == p.Live, err
}

// gone reports whether a record of the snapshot has been deleted since.
func (c *checker) gone(key string) bool {
	advanceErr := c.s.db.Advance()
	value, err := current{c.s.db}.Get(key)
	return value == nil && err == nil && advanceErr == nil
}

// mark notes whether a pack is damaged, if the store takes changes.
func (c *checker) mark(p packInfo, damaged bool) {
	if damaged {
		c.locked(func() { c.flawed = append(c.flawed, p.no) })
	}
	if p.Damaged != damaged && c.s.writable() == nil {
		c.s.complain("cannot mark a pack", c.s.update(func(t *txn) error {
			return t.changeUse(p.no, func(use *meta.PackUse) { use.Damaged = damaged })
		}))
	}
}

// findBad reads blocks of one pack, in order of Offset, and counts those that are bad.
func (c *checker) findBad(refs []cas.Ref) (bad int, err error) {
	var ranges badRanges
	inRun := false
	err = inSteps(c.ctx, refs, func(step []cas.Ref) error {
		return c.s.readStored(step, func(i int, data []byte) {
			if at := step[i].Offset; data == nil && inRun {
				ranges[len(ranges)-1][1] = at
			} else if data == nil {
				ranges = append(ranges, [2]uint32{at, at})
			}
			inRun = data == nil
			bad += int(one(inRun))
		})
	})
	if bad > 0 {
		c.locked(func() { c.bad[refs[0].Pack] = append(c.bad[refs[0].Pack], ranges...) })
	}
	return bad, err
}

// searchPacks reads the blocks that the index puts in packs, such as open ones.
func (c *checker) searchPacks(packs []cas.PackNo) error {
	found, err := searchIndex(c.ctx, c.r, packs...)
	if err != nil {
		return err
	}
	for no, refs := range found {
		if bad, err := c.findBad(refs); err != nil {
			return err
		} else if bad > 0 {
			c.problem("%d blocks cannot be read from pack %d", bad, no)
			c.mark(packInfo{no: no}, true)
		}
	}
	return nil
}

// spares reads the packs that hold no file's blocks: the label, the copy of the
// metadata, and strays.
func (c *checker) spares() error {
	upkeep, err := loadUpkeep(c.r)
	if err != nil {
		return err
	}
	present, err := c.shelved()
	if err != nil {
		return err
	}
	verify := func(what string, id cas.Digest, needed func() bool) error {
		err := fs.ErrNotExist
		if present.has(id) {
			err = c.s.verifySpare(id)
		}
		if !cas.IsDamage(err) {
			return err
		}
		if !errors.Is(err, fs.ErrNotExist) || needed() {
			c.problem("%s (%s): %v", what, id, err)
			c.badSpares = append(c.badSpares, id)
		}
		return nil
	}
	err = verify("the label", cas.DigestOf(c.s.label()), func() bool { return true })
	for _, id := range upkeep.CopyPacks {
		err = errors.Join(err, verify("the copy of the metadata", id, func() bool {
			advanceErr := c.s.db.Advance()
			now, err := loadUpkeep(current{c.s.db})
			return advanceErr != nil || err != nil || now.Copied == upkeep.Copied
		}))
	}
	if err != nil {
		return err
	}
	strays, err := c.s.strays(c.ctx, c.r)
	for i := 0; err == nil && i < len(strays); i++ {
		err = verify("an unrecorded pack", strays[i].Digest, func() bool { return false })
	}
	return err
}
