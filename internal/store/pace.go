package store

import (
	"runtime"
	"time"
)

// pacer takes keepUp's place in a job of many operations. It runs checkpoints beside
// the job and holds the job back early, so that the backlog never reaches the size at
// which every writer has to wait.
type pacer struct {
	s       *Store
	running chan struct{} // closed when its checkpoint ends
}

func (p *pacer) step() {
	runtime.Gosched() // let the operations that waited go first
	if overlay, _ := p.s.db.Backlog(); overlay < checkpointOverlay {
		return
	}
	if p.running != nil {
		<-p.running
	}
	if overlay, _ := p.s.db.Backlog(); overlay < checkpointOverlay {
		return
	}
	done := make(chan struct{})
	p.running = done
	p.s.background.Go(func() {
		defer close(done)
		_ = p.s.checkpoint() // fail has taken note
	})
	// The backlog falls once the checkpoint has set its operations apart.
	for overlay := checkpointOverlay; overlay >= checkpointOverlay; overlay, _ = p.s.db.Backlog() {
		select {
		case <-done:
			return
		case <-time.After(200 * time.Microsecond):
		}
	}
}
