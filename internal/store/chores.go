package store

import (
	"context"
	"errors"
	"time"

	"github.com/qssfs/qssfs/internal/disk"
)

// chore is background work that runs a while after it is asked for, and otherwise
// costs nothing.
type chore struct {
	wake  chan struct{}
	delay time.Duration
	// patient starts the delay again for as long as the asking goes on.
	patient bool
	run     func()
	alarm   *time.Timer
}

func newChore(delay time.Duration, run func()) *chore {
	c := &chore{wake: make(chan struct{}, 1), delay: delay, run: run}
	c.alarm = time.AfterFunc(time.Hour, c.kick)
	c.alarm.Stop()
	return c
}

// kickIn replaces any earlier call of its own.
func (c *chore) kickIn(d time.Duration) { c.alarm.Reset(d) }

func (c *chore) kick() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// asked reports whether the chore was kicked, and forgets that.
func (c *chore) asked() bool {
	select {
	case <-c.wake:
		return true
	default:
		return false
	}
}

func (c *chore) loop(done <-chan struct{}) {
	defer c.alarm.Stop()
	for {
		select {
		case <-done:
			return
		case <-c.wake:
		}
		for again := true; again; again = c.asked() && c.patient {
			select {
			case <-done:
				return
			case <-time.After(c.delay):
			}
		}
		c.run()
	}
}

type chores struct {
	flush, drafts, checkpoint, quiet, retry, reap, collect, copy, scrub *chore
}

func (s *Store) newChores() chores {
	// A failure in these is either noted by fail or met again on the next round.
	checkpoint := func() { _ = s.checkpoint() }
	c := chores{
		flush:      newChore(800*time.Millisecond, s.flushUnasked),
		drafts:     newChore(draftAge, s.flushOldDrafts),
		checkpoint: newChore(0, checkpoint),
		quiet:      newChore(3*time.Second, checkpoint),
		retry:      newChore(500*time.Millisecond, checkpoint),
		reap:       newChore(time.Second, s.reapInBackground),
		collect:    newChore(time.Second, s.collectInBackground),
		copy:       newChore(2*time.Second, s.copyInBackground),
		scrub:      newChore(time.Minute, s.scrubInBackground),
	}
	c.quiet.patient = true
	return c
}

func (s *Store) startChores() {
	c := s.chores
	for _, each := range []*chore{c.flush, c.drafts, c.checkpoint, c.quiet, c.retry, c.reap, c.collect, c.copy, c.scrub} {
		s.background.Go(func() { each.loop(s.ctx.Done()) })
	}
	s.background.Go(s.expireUploadsInBackground)
	c.reap.kick()
	c.collect.kick()
	c.copy.kick()
	c.scrub.kick()
}

// inTurn returns the first error of steps, and runs none after it.
func inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// complain logs a failure in the background, unless it is explained elsewhere.
func (s *Store) complain(what string, err error) {
	if err != nil && s.ctx.Err() == nil && !errors.Is(err, errKept) && !disk.IsFull(err) && s.failed() == nil {
		s.log.Error(what, "cause", err)
	}
}
