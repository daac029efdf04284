package store

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/meta"
)

// effort is how hard a collection tries.
type effort uint8

const (
	gentle   effort = iota + 1 // beside writers
	eager                      // the disk is nearly full
	thorough                   // it was asked for
)

// sparse reports whether enough of a pack is dead to pay for rewriting the rest.
func (e effort) sparse(p packInfo) bool {
	share := [...]uint64{gentle: 3, eager: 16, thorough: 64}[e]
	content := p.record.Content()
	return minus(content, p.Live) > content/share
}

// wants reports whether a pack that is not open should be retired.
func (e effort) wants(p packInfo) bool {
	return p.Live == 0 || p.record != nil && (p.Damaged || e.sparse(p))
}

const (
	// settleTime is how long a pack must stop dying before it is gently rewritten.
	settleTime = 5 * time.Second
	// Tiny packs are merged when there are tierSize of about one size. So a byte is
	// rewritten once for each power of tierSize, and not at each merge.
	tinyStored, tinyContent = 1 << 20, 16 << 20
	tierBits                = 3
	tierSize                = 1 << tierBits
)

func isTiny(p *cas.Pack) bool { return p != nil && p.Size < tinyStored && p.Content() < tinyContent }

// collector remembers which packs are worth a look, so that a round in the
// background costs what has changed and not what is stored.
type collector struct {
	running  sync.Mutex // held for a collection; it guards the next two
	surveyed effort     // every pack that this wants is noted
	tiny     map[cas.PackNo]uint64

	mu    sync.Mutex
	noted map[cas.PackNo]time.Time
}

func (c *collector) note(changed time.Time, packs ...cas.PackNo) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.noted == nil {
		c.noted = map[cas.PackNo]time.Time{}
	}
	for _, no := range packs {
		if !changed.Before(c.noted[no]) {
			c.noted[no] = changed
		}
	}
}

func (c *collector) take() map[cas.PackNo]time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	noted := c.noted
	c.noted = nil
	return noted
}

// CollectReport says what a collection did.
type CollectReport struct {
	// FreedBytes is the size of the packs that went, less what was moved out of them.
	FreedBytes     uint64 `json:"freed_bytes"`
	MovedBytes     uint64 `json:"moved_bytes"`
	RemovedPacks   uint64 `json:"removed_packs"`
	RewrittenPacks uint64 `json:"rewritten_packs"` // those of them that had live blocks
	// Kept says which packs stay because of damage or want of room, up to maxListed.
	Kept []string `json:"kept,omitempty"`
}

// Clean reports whether nothing stood in the way.
func (r CollectReport) Clean() bool { return len(r.Kept) == 0 }

// Collect gives back the room of all that was deleted. It runs beside other calls.
// progress may be nil, and counts packs.
func (s *Store) Collect(ctx context.Context, progress func(done, total uint64)) (CollectReport, error) {
	if err := s.writable(); err != nil {
		return CollectReport{}, err
	}
	s.collector.running.Lock()
	defer s.collector.running.Unlock()
	if s.has(repairName) {
		return CollectReport{}, errRepairCutShort
	}
	return s.collectAll(ctx, progress)
}

// collectAll is for a caller that holds collector.running.
func (s *Store) collectAll(ctx context.Context, progress func(done, total uint64)) (CollectReport, error) {
	c := &collection{Store: s, ctx: ctx, effort: thorough, progress: progress}
	for _, step := range []func() error{
		func() error { return s.reap(ctx) }, s.publish, c.run, s.publish,
		func() error { return s.copyMetadata(ctx, func(meta.Upkeep, uint64) bool { return true }) },
		c.sweepShelf, s.checkpoint, func() error { return s.db.Backend().Compact(ctx) },
	} {
		err := step()
		for ; errors.Is(err, errKept); err = step() {
			pause(ctx, 100*time.Millisecond)
		}
		if err != nil && !disk.IsFull(err) {
			return c.report, err
		}
	}
	return c.report, s.Sync()
}

func (s *Store) collectInBackground() {
	s.collector.running.Lock()
	defer s.collector.running.Unlock()
	if s.kept.Load() > 0 || s.failed() != nil || s.has(repairName) {
		return
	}
	c := &collection{Store: s, ctx: s.ctx, effort: gentle}
	d, err := s.space.look()
	if err == nil && d.Free < 2*floor(d) {
		c.effort = eager
	}
	if err == nil && s.collector.surveyed == 0 {
		err = s.sweepTemporaries()
	}
	if err == nil && d.Free < floor(d) {
		_ = s.publish() // the open pack may be dead too; fail has heard of any error
	}
	s.complain("cannot collect garbage", errors.Join(err, c.run()))
}

// collection is one round of the collector.
type collection struct {
	*Store
	ctx      context.Context
	effort   effort
	progress func(done, total uint64)
	report   CollectReport

	emptied      []emptiedPack // that wait for a flush
	emptiedBytes uint64
}

// victim is a pack to be retired.
type victim struct {
	no   cas.PackNo
	live float64 // its share
}

func (c *collection) run() error {
	var victims []victim
	err := c.survey()
	if err == nil {
		victims, err = c.choose()
	}
	if err != nil {
		c.collector.surveyed = 0 // what was noted is lost
		return err
	}
	for i := 0; err == nil && i < len(victims); i++ {
		if err = c.retire(victims[i].no); c.progress != nil {
			c.progress(uint64(i+1), uint64(len(victims)))
		}
	}
	if err = errors.Join(err, c.removeEmptied()); err != nil {
		for _, v := range victims {
			c.collector.note(time.Time{}, v.no)
		}
	}
	return err
}

// survey looks at every pack, after a mount and when the effort has risen.
func (c *collection) survey() error {
	known := c.collector.surveyed >= c.effort && c.effort != thorough
	if c.collector.surveyed = c.effort; known {
		return nil
	}
	c.collector.tiny = map[cas.PackNo]uint64{}
	return eachPack(c.ctx, current{c.db}, func(p packInfo) error {
		if c.effort.wants(p) || isTiny(p.record) {
			c.collector.note(time.Time{}, p.no)
		}
		return nil
	})
}

// later leaves a pack to the next round in the background.
func (c *collection) later(no cas.PackNo, changed time.Time) {
	c.collector.note(changed, no)
	c.chores.collect.kick()
}

// choose returns the packs to retire, those that free most for least first.
func (c *collection) choose() (victims []victim, err error) {
	noted, tiny := c.collector.take(), c.collector.tiny
	for _, no := range slices.Sorted(maps.Keys(noted)) {
		if c.packer.IsOpen(no) {
			c.collector.note(noted[no], no) // its recording brings a round
			continue
		}
		p, err := c.packInfo(no)
		if err != nil {
			return nil, err
		}
		switch delete(tiny, no); {
		case !c.effort.wants(p):
			if isTiny(p.record) {
				tiny[no] = p.record.Size
			}
		case p.Live == 0:
			victims = append(victims, victim{no, 0})
		case c.effort == gentle && time.Since(noted[no]) < settleTime:
			c.later(no, noted[no])
		default:
			victims = append(victims, victim{no, float64(p.Live) / float64(p.record.Content())})
		}
	}
	tiers, enough := map[int][]cas.PackNo{}, tierSize
	for no, size := range tiny {
		tier := bits.Len64(size) / tierBits
		if c.effort == thorough {
			tier, enough = 0, 2
		}
		tiers[tier] = append(tiers[tier], no)
	}
	if c.effort == thorough && slices.ContainsFunc(victims, func(v victim) bool { return v.live > 0 }) {
		enough = 1 // it joins the blocks that are moved
	}
	for _, tier := range tiers {
		for i := 0; len(tier) >= enough && i < len(tier); i++ {
			victims = append(victims, victim{tier[i], 1})
			delete(tiny, tier[i])
		}
	}
	slices.SortFunc(victims, func(a, b victim) int { return cmp.Or(cmp.Compare(a.live, b.live), cmp.Compare(a.no, b.no)) })
	return victims, nil
}
