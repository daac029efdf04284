// Package outage makes calls to a distant service wait while it is away.
package outage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"
)

// ErrUnavailable is what a call that gave up wraps. Trying again later may work.
var ErrUnavailable = errors.New("unavailable")

// Service is one distant service.
type Service struct {
	Name string
	// Timeout is how long an outage is waited out. It counts from the outage's
	// start, so calls that queue for a lock do not each wait that long.
	Timeout time.Duration
	// Transient reports whether an error might pass.
	Transient func(error) bool
	Log       *slog.Logger

	mu          sync.Mutex
	since, last time.Time // the first and latest failure with no success between
}

// Attempt is one try, which must be safe to repeat. It calls progress whenever
// bytes move: one that is still for half the timeout is cancelled.
type Attempt func(ctx context.Context, progress func()) error

// Do repeats attempt, with growing random pauses, until it ends in anything but a
// transient error, or the service has been away for too long.
func (s *Service) Do(ctx context.Context, attempt Attempt) error {
	began := time.Now()
	for tries, pause := 1, 10*time.Millisecond; ; tries, pause = tries+1, min(2*pause, time.Second) {
		start := time.Now()
		stalled, err := s.try(ctx, attempt)
		switch {
		case err != nil && ctx.Err() != nil:
			return fmt.Errorf("%s: %w", s.Name, ctx.Err())
		case err == nil || !stalled && !s.Transient(err):
			s.answered()
			return err
		}
		if away := s.failed(start, err); tries > 1 && max(away, time.Since(began)) >= s.Timeout {
			// The cause stays text: its errno is the network's, and not a file's.
			return fmt.Errorf("%s has been %w for %v: %s", s.Name, ErrUnavailable, s.Timeout, err.Error())
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause/2 + rand.N(pause/2)):
		}
	}
}

func (s *Service) try(ctx context.Context, attempt Attempt) (stalled bool, err error) {
	patience := s.Timeout / 2
	s.mu.Lock()
	if s.last.Sub(s.since) >= s.Timeout && time.Since(s.last) < patience {
		patience = min(patience, 2*time.Second) // callers are being turned away
	}
	s.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(patience, cancel)
	defer watchdog.Stop()
	if err = attempt(ctx, func() { watchdog.Reset(patience) }); err != nil && ctx.Err() != nil {
		return true, errors.New("no answer")
	}
	return false, err
}

// failed returns how long the outage has lasted.
func (s *Service) failed(start time.Time, err error) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.since.IsZero() || start.Sub(s.last) > s.Timeout {
		s.since, s.last = start, start
	}
	before := s.last.Sub(s.since)
	s.last = time.Now()
	if before < worthTelling && s.last.Sub(s.since) >= worthTelling {
		s.Log.Warn("waiting for "+s.Name, "error", err)
	}
	return s.last.Sub(s.since)
}

// worthTelling is the length of an outage that is logged.
const worthTelling = time.Second

func (s *Service) answered() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last.Sub(s.since) >= worthTelling {
		s.Log.Info(s.Name + " is back")
	}
	s.since, s.last = time.Time{}, time.Time{}
}
