package meta

import (
	"github.com/maypok86/otter/v2"
	"github.com/tidwall/btree"
)

// badgerRow is the newest version of a key, or the start of keys that cannot be read.
type badgerRow struct {
	key     string
	value   []byte // nil if deleted
	version uint64
	gap     *GapError
}

// badgerEnd is the key of the row at which a cursor ends.
const badgerEnd = badgerStamp + "\x00"

type badgerCursor interface {
	// seek returns the first row that is not before key.
	seek(key string) badgerRow
	// next returns the row after key, which is that of the last one returned.
	next(key string) badgerRow
}

// mergeRows visits the rows in keys. Where cursors share a key, the first has the say.
func mergeRows(cursors []badgerCursor, keys Range, visit func(badgerRow) bool) error {
	heads := make([]badgerRow, len(cursors))
	for i, c := range cursors {
		heads[i] = c.seek(keys.From)
	}
	for {
		least := 0
		for i := 1; i < len(heads); i++ {
			if heads[i].key < heads[least].key {
				least = i
			}
		}
		row := heads[least]
		if row.key >= keys.To {
			return nil
		} else if row.gap != nil {
			for _, newer := range heads[:least] {
				row.gap.Keys.To = min(row.gap.Keys.To, newer.key)
			}
			return row.gap
		} else if !visit(row) {
			return nil
		}
		for i := least; i < len(heads); i++ {
			if heads[i].key == row.key {
				heads[i] = cursors[i].next(row.key)
			}
		}
	}
}

type blockKey struct {
	table *badgerTable // not its id, which Badger may give out again
	block int
}

type blockCache = otter.Cache[blockKey, badgerBlock]

// runCursor reads a run. It is at an entry of a block of the first of its tables.
type runCursor struct {
	tables       badgerRun
	cache        *blockCache // or nil
	block, entry int
	entries      badgerBlock // nil if the block is yet to be read
}

func (c *runCursor) seek(key string) badgerRow {
	if c.tables = c.tables.spanning(key, badgerEnd); len(c.tables) == 0 {
		return badgerRow{key: badgerEnd}
	}
	t := c.tables[0]
	var err error
	c.entries = nil
	if c.block, err = t.find(key); err != nil {
		return gapRow(Range{t.first, t.last + "\x00"}.Starting(key), err)
	}
	if err := c.load(); err != nil {
		return gapRow(t.keysOf(c.block).Starting(key), err)
	}
	c.entry = c.entries.find(key)
	row := c.row()
	if row.gap != nil {
		return gapRow(row.gap.Keys.Starting(key), row.gap.Err)
	}
	return row
}

func (c *runCursor) next(key string) badgerRow {
	for c.entries != nil {
		c.entry++
		if row := c.row(); row.key > key {
			return row
		}
	}
	return c.seek(key + "\x00") // within a gap, or past it
}

func gapRow(keys Range, err error) badgerRow {
	return badgerRow{key: keys.From, gap: &GapError{keys, err}}
}

func (c *runCursor) row() badgerRow {
	if c.entry == c.entries.len() {
		c.entry, c.entries = 0, nil
		if c.block++; c.block == len(c.tables[0].placeSums) {
			if c.block, c.tables = 0, c.tables[1:]; len(c.tables) == 0 {
				return badgerRow{key: badgerEnd}
			}
		}
		if err := c.load(); err != nil {
			return gapRow(c.tables[0].keysOf(c.block), err)
		}
	}
	return c.entries.row(c.entry)
}

func (c *runCursor) load() (err error) {
	key := blockKey{c.tables[0], c.block}
	if c.cache != nil {
		if c.entries, _ = c.cache.GetIfPresent(key); c.entries != nil {
			return nil
		}
	}
	if c.entries, err = c.tables[0].block(c.block); err == nil && c.cache != nil {
		c.cache.Set(key, c.entries)
	}
	return err
}

// recentRow is a change that may not be in a table yet.
type recentRow struct {
	value   []byte
	version uint64
}

type recentCursor struct {
	rows btree.MapIter[string, recentRow]
}

func (c *recentCursor) seek(key string) badgerRow { return c.row(c.rows.Seek(key)) }
func (c *recentCursor) next(string) badgerRow     { return c.row(c.rows.Next()) }

func (c *recentCursor) row(found bool) badgerRow {
	if !found {
		return badgerRow{key: badgerEnd}
	}
	return badgerRow{key: c.rows.Key(), value: c.rows.Value().value}
}
