package store

import "time"

const (
	// A batch smaller than this is not worth a goroutine.
	backgroundBatch = 128 << 10
	// Scattered writes are gathered up to this size. A batch is stored in the order of
	// the file, so a reader finds many of them in each frame.
	scatteredBatch = 8 << 20
)

// queue is a writer's batches that are not yet committed.
type queue struct {
	s       *Store
	batches []*batch // in the order in which their edits apply
	open    *batch   // the next, while it is gathered

	// The first marked batches hold all that was cut by markedAt.
	marked      int
	markedAt    time.Time
	size, edits int // of the batches since
}

// gather returns the batch that takes the next blocks.
func (q *queue) gather() *batch {
	if q.open == nil {
		q.open = new(batch)
	}
	return q.open
}

// gathered returns the memory that the open batch holds.
func (q *queue) gathered() int {
	if q.open == nil {
		return 0
	}
	return q.open.held
}

// start stores the open batch. With beside, that may go on after it returns.
func (q *queue) start(beside bool) {
	b, s := q.open, q.s
	if q.open = nil; b == nil {
		return
	} else if len(b.edits) == 0 { // all that was cut went aside
		b.recycle()
		return
	}
	var before *batch
	if len(q.batches) > 0 {
		before = q.batches[len(q.batches)-1]
	}
	q.batches, q.edits = append(q.batches, b), q.edits+len(b.edits)
	for _, block := range b.blocks {
		q.size += len(block.data)
	}
	b.done.Add(1)
	if !beside || b.held < backgroundBatch {
		b.hash(s.width)
		s.ingest(b, before)
		return
	}
	s.workers <- struct{}{}
	s.hashing.Go(func() {
		b.hash(s.width)
		go func() { // which may wait for the disk
			s.ingest(b, before)
			<-s.workers
		}()
	})
}

func (q *queue) mark() { q.marked, q.markedAt, q.size, q.edits = len(q.batches), time.Now(), 0, 0 }

// releaseMarked lets go of the marked batches' blocks.
func (q *queue) releaseMarked() {
	for _, b := range q.batches[:q.marked] {
		if b.done.Wait(); q.s.pins.drop(b.ids) {
			q.s.chores.collect.kick()
		}
	}
	q.batches, q.marked = append([]*batch(nil), q.batches[q.marked:]...), 0
}

// drop lets go of every batch.
func (q *queue) drop() {
	if q.open != nil {
		q.open.recycle()
	}
	q.open, q.marked, q.size, q.edits = nil, len(q.batches), 0, 0
	q.releaseMarked()
}
