package store

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// A copy of the metadata lies among the packs, so that losing the database does not
// lose the files. A new one is taken when copyShare times its cost has been written,
// when a change has waited for copyAge, and at a close if it costs under quickCopy.
const (
	copyShare     = 256
	copyAge       = time.Hour
	quickCopy     = 128 << 20
	copyPartBytes = 8 << 20
)

type copier struct {
	sync.Mutex        // held while a copy is taken
	written    uint64 // the store's count, at the last one
	// outdated says that a change since the last copy began is noted in the Upkeep.
	outdated atomic.Bool
}

// outdatesCopy reports whether an operation changes what a copy holds.
func (t *txn) outdatesCopy() bool { return len(t.nodes)+len(t.realms) > 0 }

// noteOutdated dates the first change that the copy lacks.
func (t *txn) noteOutdated() error {
	return t.changeUpkeep(func(u *meta.Upkeep) {
		if u.Outdated == 0 {
			u.Outdated = t.now.Time().UnixNano()
		}
	})
}

// copyCost estimates the bytes of metadata that a copy reads.
func copyCost(t meta.Totals) uint64 { return t.Inodes*256 + t.Blocks*64 + t.InlineBytes }

// copyMetadata takes a copy if the last is outdated and due agrees.
func (s *Store) copyMetadata(ctx context.Context, due func(last meta.Upkeep, cost uint64) bool) error {
	s.copier.Lock()
	defer s.copier.Unlock()
	last, err := loadUpkeep(current{s.db})
	if err != nil || last.Outdated == 0 {
		return err
	}
	totals, err := s.totals()
	if err != nil || !due(last, copyCost(totals)) {
		return err
	}
	if d, err := s.space.look(); err != nil {
		return err
	} else if d.Free < floor(d)+copyCost(totals)/2 {
		return errFull
	}
	s.copier.outdated.Store(false)
	s.copier.written = s.counters.written.Load()
	taken := time.Now().UnixNano()
	packs, err := s.writeCopy(ctx, taken, func(r meta.Reader) meta.Reader { return r })
	if err != nil {
		return err
	}
	err = s.update(func(t *txn) error {
		return t.changeUpkeep(func(u *meta.Upkeep) {
			if u.Copied, u.CopyPacks, u.Outdated = taken, packs, 0; s.copier.outdated.Load() {
				u.Outdated = taken
			}
		})
	})
	if err == nil && len(last.CopyPacks) > 0 {
		err = inTurn(s.Sync, func() error { return s.removePacks(last.CopyPacks) })
	}
	return err
}

// writeCopy shelves a copy of what view makes of a snapshot, once the blocks that it
// names are on the shelf too.
func (s *Store) writeCopy(ctx context.Context, taken int64, view func(meta.Reader) meta.Reader) (packs []cas.Digest, err error) {
	if err := s.publish(); err != nil { // so that the copy knows the number of the last pack
		return nil, err
	}
	snapshot, err := s.db.Snapshot()
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	if err := s.publish(); err != nil {
		return nil, err
	}
	head, part := cas.CopyHead(s.db.Store(), s.width), meta.CopyPart{Taken: taken}
	copy(part.Header[:], s.header.Bytes())
	err = meta.WriteCopy(ctx, view(snapshot), part, copyPartBytes, func(part *meta.CopyPart) error {
		pack := head.Wrap(part)
		packs = append(packs, cas.DigestOf(pack))
		return s.shelf.Put(pack, packs[len(packs)-1])
	})
	if err != nil {
		return nil, errors.Join(err, s.removePacks(packs))
	}
	return packs, nil
}

func (s *Store) removePacks(packs []cas.Digest) (err error) {
	for i := 0; err == nil && i < len(packs); i++ {
		err = s.removePack(packs[i])
	}
	return err
}

func (s *Store) copyInBackground() {
	err := s.copyMetadata(s.ctx, func(last meta.Upkeep, cost uint64) bool {
		wait := copyAge - time.Since(timeOf(last.Outdated)).Abs()
		if wait <= 0 || s.counters.written.Load()-s.copier.written >= copyShare*max(cost, 1<<20) {
			return true
		}
		s.chores.copy.kickIn(wait)
		return false
	})
	if s.complain("cannot copy the metadata", err); err != nil {
		s.chores.copy.kickIn(copyAge / 4)
	}
}

// copyBriefly does not hold up a close for long, and never fails it.
func (s *Store) copyBriefly() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := s.copyMetadata(ctx, func(_ meta.Upkeep, cost uint64) bool { return cost < quickCopy }); err != nil {
		s.log.Warn("the copy of the metadata lacks the latest changes", "cause", err)
	}
}
