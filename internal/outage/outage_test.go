package outage

import (
	"context"
	"errors"
	"log/slog"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallsWaitThenFailThenResume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Service{Name: "it", Timeout: time.Minute, Log: slog.New(slog.DiscardHandler),
			Transient: func(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }}
		refuse := func(context.Context, func()) error { return syscall.ECONNREFUSED }
		hang := func(ctx context.Context, _ func()) error { <-ctx.Done(); return ctx.Err() }
		deny := func(context.Context, func()) error { return syscall.EACCES }
		crawl := func(ctx context.Context, progress func()) error {
			for range 200 {
				time.Sleep(time.Second)
				progress()
			}
			return ctx.Err()
		}
		for i, step := range []struct {
			attempt     Attempt
			want        error
			least, most float64 // seconds
		}{
			{refuse, ErrUnavailable, 60, 62},
			{refuse, ErrUnavailable, 0, 1}, // the same outage
			{hang, ErrUnavailable, 0, 5},
			{crawl, nil, 200, 200},
			{hang, ErrUnavailable, 60, 62},
			{deny, syscall.EACCES, 0, 0},
		} {
			start := time.Now()
			err := s.Do(t.Context(), step.attempt)
			if took := time.Since(start).Seconds(); !errors.Is(err, step.want) || took < step.least || took > step.most {
				t.Errorf("step %d: %v after %v s", i, err, took)
			}
		}
	})
}
