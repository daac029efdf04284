package meta

import (
	"sync"

	"github.com/tidwall/btree"
)

// knownRun is every row in a range, in order.
type knownRun struct {
	Range
	rows []pgRow
}

// rangeCache remembers rows and the empty stretches between them, so it answers
// for missing keys and for scans too.
type rangeCache struct {
	mu          sync.Mutex
	entries     btree.Map[string, *cacheEntry]
	size, limit int64
	hand        string // where eviction goes on; empty until the cache first fills
	fills       map[*cacheFill]struct{}
}

// cacheEntry is true by itself, so any one can be evicted. Entries do not overlap.
type cacheEntry struct {
	value []byte // nil if the key is missing
	until string // no row lies after the key and before this
	used  bool
}

// cacheFill is a query under way, and what it may not have seen.
type cacheFill struct {
	missed  [][]pgRow
	spoiled bool
}

func newRangeCache(limit int64) *rangeCache {
	return &rangeCache{limit: max(limit, 1<<20), fills: map[*cacheFill]struct{}{}}
}

func entrySize(key string, e *cacheEntry) int64 { return int64(112 + len(key) + len(e.value)) }

// covering returns the entry that speaks for key, or nil.
func (c *rangeCache) covering(key string) (at string, entry *cacheEntry) {
	c.entries.Descend(key, func(k string, e *cacheEntry) bool {
		if key < e.until {
			at, entry = k, e
		}
		return false
	})
	return at, entry
}

func (c *rangeCache) get(key string) (value []byte, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	at, e := c.covering(key)
	if e == nil {
		return nil, false
	}
	if e.used = true; at == key {
		value = e.value
	}
	return value, true
}

// run returns a short start of keys, which is empty if nothing is known there.
func (c *rangeCache) run(keys Range) knownRun {
	c.mu.Lock()
	defer c.mu.Unlock()
	run := knownRun{Range: Range{keys.From, keys.From}}
	if at, e := c.covering(keys.From); e != nil {
		c.entries.Ascend(at, func(key string, e *cacheEntry) bool {
			if key > run.To {
				return false
			}
			if e.used, run.To = true, e.until; e.value != nil && key >= keys.From {
				run.rows = append(run.rows, pgRow{key, e.value})
			}
			return run.To < keys.To && len(run.rows) < 64
		})
	}
	return run
}

func (c *rangeCache) roomy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hand == ""
}

func (c *rangeCache) set(key string, e *cacheEntry) {
	if old, ok := c.entries.Set(key, e); ok {
		c.size -= entrySize(key, old)
	}
	c.size += entrySize(key, e)
}

func (c *rangeCache) remove(key string) {
	if old, ok := c.entries.Delete(key); ok {
		c.size -= entrySize(key, old)
	}
}

// clear forgets all about a range, and nothing else.
func (c *rangeCache) clear(keys Range) {
	if at, e := c.covering(keys.To); e != nil && at < keys.To {
		c.set(keys.To, &cacheEntry{until: e.until, used: e.used})
	}
	if at, e := c.covering(keys.From); e != nil && at < keys.From {
		e.until = keys.From
	}
	var inside []string
	c.entries.Ascend(keys.From, func(key string, _ *cacheEntry) bool {
		if key < keys.To {
			inside = append(inside, key)
		}
		return key < keys.To
	})
	for _, key := range inside {
		c.remove(key)
	}
}

func (c *rangeCache) beginFill() *cacheFill {
	c.mu.Lock()
	defer c.mu.Unlock()
	fill := new(cacheFill)
	c.fills[fill] = struct{}{}
	return fill
}

// endFill stores what a query brought, and then the commits that it raced with.
func (c *rangeCache) endFill(fill *cacheFill, runs ...knownRun) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.fills, fill); fill.spoiled {
		return
	}
	for _, run := range runs {
		if run.From >= run.To {
			continue
		}
		c.clear(run.Range)
		until := run.To
		for i := len(run.rows) - 1; i >= 0; i-- {
			c.set(run.rows[i].key, &cacheEntry{value: run.rows[i].value, until: until, used: true})
			until = run.rows[i].key
		}
		if run.From < until {
			c.set(run.From, &cacheEntry{until: until, used: true})
		}
	}
	for _, rows := range fill.missed {
		c.change(rows)
	}
	c.shrink()
}

// apply notes a commit.
func (c *rangeCache) apply(rows []pgRow) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for fill := range c.fills {
		fill.missed = append(fill.missed, rows)
	}
	c.change(rows)
	c.shrink()
}

// forget notes a commit that may or may not have happened.
func (c *rangeCache) forget(rows []pgRow) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for fill := range c.fills {
		fill.spoiled = true
	}
	for _, row := range rows {
		c.clear(Range{row.key, row.key + "\x00"})
	}
}

func (c *rangeCache) change(rows []pgRow) {
	for _, row := range rows {
		entry := &cacheEntry{value: row.value, used: true}
		if _, e := c.covering(row.key); e != nil {
			entry.until, e.until = e.until, row.key
		} else {
			entry.until = row.key + "\x00"
		}
		c.set(row.key, entry)
		if row.value == nil { // the stretch before it grows, so that scans cross nothing
			c.entries.Descend(row.key, func(key string, e *cacheEntry) bool {
				if key < row.key && e.until == row.key {
					e.until, entry = entry.until, nil
				}
				return key == row.key
			})
			if entry == nil {
				c.remove(row.key)
			}
		}
	}
}

// shrink sweeps round the keys, evicting those not used since it last came by.
func (c *rangeCache) shrink() {
	for c.size > c.limit {
		var idle []string
		from := c.hand
		c.hand = "\x00"
		c.entries.Ascend(from, func(key string, e *cacheEntry) bool {
			if len(idle) == 64 {
				c.hand = key
				return false
			}
			if !e.used {
				idle = append(idle, key)
			}
			e.used = false
			return true
		})
		for _, key := range idle {
			c.remove(key)
		}
	}
}
