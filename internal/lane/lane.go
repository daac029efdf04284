// Package lane runs short jobs that only need a processor beside the goroutine that
// makes them.
//
// A goroutine for each would wake a thread for each, and the kernel puts woken threads
// on busy cores while others idle. A lane's threads stay where they are while work lasts.
package lane

import (
	"runtime"
	"sync"
)

// Lane runs jobs in order, on all cores but one. The zero value is ready.
type Lane struct {
	mu      sync.Mutex
	waiting []func()
	runners int
}

var cores = max(runtime.GOMAXPROCS(0)-1, 1)

// Go runs job. Its caller does that itself if the lane is behind.
func (l *Lane) Go(job func()) {
	l.mu.Lock()
	switch {
	case l.runners < cores:
		l.runners++
		go l.run(job)
	case len(l.waiting) < 2*cores:
		l.waiting = append(l.waiting, job)
	default:
		defer job()
	}
	l.mu.Unlock()
}

func (l *Lane) run(job func()) {
	for ; job != nil; job = l.next() {
		job()
	}
}

func (l *Lane) next() (job func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 {
		l.runners--
		return nil
	}
	job, l.waiting[0], l.waiting = l.waiting[0], nil, l.waiting[1:]
	return job
}
