package cas

import "sync"

// A reader that has stepped to a pack's next frames minSteps times gets neighbourFrames
// more. A jump halves its steps: in a tree, a file that was stored before is one.
const (
	minSteps        = 2
	maxSteps        = 16
	neighbourFrames = 6
)

// trail follows reads that move along a pack, from file to file.
type trail struct {
	mu                    sync.Mutex
	pack                  PackNo
	frame, fetched, steps int
}

// advance notes a read in a frame, and returns the frames that are now worth fetching.
func (t *trail) advance(pack PackNo, frame int) (from, to int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case pack != t.pack || frame < t.frame-neighbourFrames || frame > t.frame+neighbourFrames:
		t.pack, t.frame, t.fetched, t.steps = pack, frame, frame, t.steps/2
	case frame > t.frame:
		t.frame, t.steps = frame, min(t.steps+1, maxSteps)
	}
	if t.steps < minSteps || t.fetched > t.frame+neighbourFrames/2 {
		return 0, 0
	}
	from = max(t.fetched, t.frame) + 1
	t.fetched = from + neighbourFrames - 1
	return from, t.fetched + 1
}

// Neighbours is told the last block of each small file that is read. A tree is mostly
// read in the order in which it was written, and then it returns what to Prefetch,
// unverified, for the files to come.
func (r *Reader) Neighbours(last Ref) (next []Ref) {
	pack, ok := r.packs.GetIfPresent(last.Pack)
	if !ok {
		return nil
	}
	from, to := r.trail.advance(last.Pack, pack.Frames.after(last.Offset)-1)
	for _, f := range pack.Frames[min(from, len(pack.Frames)):min(to, len(pack.Frames))] {
		next = append(next, Ref{Size: 1, Place: Place{last.Pack, f.Start}})
	}
	return next
}
