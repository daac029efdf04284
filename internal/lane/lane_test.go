package lane

import (
	"sync"
	"sync/atomic"
	"testing"
)

func TestCallerRunsWhatABlockedLaneHasNoRoomFor(t *testing.T) {
	var l Lane
	var all sync.WaitGroup
	var ran atomic.Int64
	release := make(chan struct{})
	for range 3 * cores {
		all.Add(1)
		l.Go(func() { <-release; ran.Add(1); all.Done() })
	}
	l.Go(func() { ran.Add(1) })
	if n := ran.Load(); n != 1 {
		t.Fatalf("%d jobs have run", n)
	}
	close(release)
	if all.Wait(); ran.Load() != int64(3*cores+1) {
		t.Fatalf("%d jobs have run", ran.Load())
	}
}
