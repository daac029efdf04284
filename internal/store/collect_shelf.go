package store

import "github.com/qssfs/qssfs/cas"

func (s *Store) sweepTemporaries() error {
	if local, ok := s.shelf.(*cas.LocalShelf); ok {
		return local.SweepTemporaries()
	}
	return nil
}

// sweepShelf removes the packs that a crash left unrecorded. It runs only when asked:
// metadata that was put back by hand would not know the newer packs either.
func (c *collection) sweepShelf() error {
	c.copier.Lock() // an unfinished copy is unrecorded too
	defer c.copier.Unlock()
	upkeep, err := loadUpkeep(current{c.db})
	if err != nil || upkeep.DamagedPacks > 0 || upkeep.Outdated != 0 && upkeep.Copied == 0 {
		return err // a repair may need them
	}
	strays, err := c.strays(c.ctx, current{c.db})
	if err != nil {
		return err
	}
	for _, p := range strays {
		unwanted, err := c.unwanted(p)
		if err == nil && unwanted {
			if err = c.removePack(p.Digest); err == nil {
				c.count(p.Size, 0)
			}
		}
		if err != nil && !cas.IsDamage(err) { // which is for a check to name
			return err
		}
	}
	return c.sweepTemporaries()
}

// unwanted reports whether a stray is ours, and neither its number nor any of its
// blocks leads to it.
func (c *collection) unwanted(stray cas.Pack) (bool, error) {
	toc, err := c.readTOC(stray)
	if err != nil || toc.Store != c.db.Store() || toc.Kind != cas.DataPack {
		return err == nil && toc.Store == c.db.Store() && toc.Kind == cas.CopyPack, err
	}
	// A pack is recorded before it stops being open, so look in this order.
	if c.packer.IsOpen(toc.No) {
		return false, nil
	}
	p, err := c.packInfo(toc.No)
	if err != nil || p.record != nil || p.named {
		return p.record != nil && p.record.Digest != stray.Digest, err
	}
	for _, ref := range toc.Blocks {
		if b, err := c.blockAt(current{c.db}, ref); b != nil || err != nil {
			return false, err
		}
	}
	return true, nil
}
