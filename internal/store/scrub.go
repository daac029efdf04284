package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

// The scrub reads each pack, and the metadata, once in scrubPeriod. It takes along
// what would fall due within scrubSlack, so it runs at most that often.
const (
	scrubPeriod = 30 * 24 * time.Hour
	scrubSlack  = 24 * time.Hour
	scrubRest   = 4 // times as long as the reading took
)

func (s *Store) scrubInBackground() {
	wait, err := s.scrub(s.ctx, time.Now())
	if s.complain("cannot scrub", err); err != nil {
		wait = time.Hour
	}
	s.chores.scrub.kickIn(wait)
}

// scrub reads what is due at now, and returns how long it is until more will be.
func (s *Store) scrub(ctx context.Context, now time.Time) (wait time.Duration, err error) {
	wait, worked := scrubPeriod, false
	due := func(verified time.Time) bool {
		left := scrubPeriod - now.Sub(verified).Abs() // a wrong clock may have dated it ahead
		if left > scrubSlack {
			wait = min(wait, left)
			return false
		}
		worked = true
		return true
	}
	err = scan(ctx, current{s.db}, meta.All(meta.KindPackUse), func(key string, use *meta.PackUse) error {
		if no := meta.KeyNumber[cas.PackNo](key); no != nowhere && due(time.Unix(0, use.Verified)) {
			return s.scrubPack(ctx, no)
		}
		return nil
	})
	upkeep, upkeepErr := loadUpkeep(current{s.db})
	if err = cmp.Or(err, upkeepErr); err == nil && due(cmp.Or(timeOf(upkeep.Verified), s.header.Created)) {
		err = s.scrubMetadata(ctx, upkeep.CopyPacks)
	}
	if err != nil || !worked {
		return wait, err
	}
	return wait, s.update(func(t *txn) error {
		return t.changeUpkeep(func(u *meta.Upkeep) { u.Scrubbed = t.now.Time().UnixNano() })
	})
}

func (s *Store) scrubPack(ctx context.Context, no cas.PackNo) error {
	start := time.Now()
	p, err := s.packInfo(no)
	if err != nil || p.record == nil {
		return err
	}
	_, flaw := s.verifyPack(p)
	if flaw != nil && !cas.IsDamage(flaw) {
		return flaw
	}
	s.counters.scrubbed.Add(p.record.Size)
	named := false // or else it was collected meanwhile
	err = s.update(func(t *txn) error {
		return t.changeUse(no, func(use *meta.PackUse) { use.Verified, use.Damaged, named = start.UnixNano(), flaw != nil, true })
	})
	if named && flaw != nil {
		s.log.Error(`a pack is damaged; "qssfs check" names the files`, "pack", no, "cause", flaw)
	}
	pause(ctx, scrubRest*time.Since(start))
	return err
}

// scrubMetadata reads the backend and the copy of it. A bad copy is taken anew.
func (s *Store) scrubMetadata(ctx context.Context, copyPacks []cas.Digest) error {
	var damage string
	if err := s.db.Backend().Verify(ctx); errors.Is(err, codec.ErrCorrupt) {
		s.log.Error(`the metadata is damaged; unmount and run "qssfs check --repair"`, "cause", err)
		damage = err.Error()
	} else if err != nil {
		return err
	}
	copyIsBad := false
	for _, id := range copyPacks {
		err := s.verifySpare(id)
		if err != nil && !cas.IsDamage(err) {
			return err
		}
		copyIsBad = copyIsBad || err != nil
	}
	defer s.chores.copy.kick()
	return s.update(func(t *txn) error {
		return t.changeUpkeep(func(u *meta.Upkeep) {
			if u.Verified, u.Damage = t.now.Time().UnixNano(), damage; copyIsBad {
				u.Outdated = t.now.Time().Add(-copyAge).UnixNano()
			}
		})
	})
}
