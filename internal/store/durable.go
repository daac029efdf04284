package store

import (
	"runtime"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/meta"
)

// A checkpoint starts at these sizes. They bound memory and the time of a
// recovery: at twice as much, operations wait for it.
const (
	checkpointOverlay = 8 << 20
	checkpointJournal = 64 << 20
)

// Sync makes every committed operation survive a power cut. With shared metadata it
// survives the loss of this machine.
func (s *Store) Sync() error {
	if s.readOnly {
		return nil
	}
	if s.shared() {
		if err := s.checkpoint(); err != nil {
			_ = s.flushJournal() // the next best; fail takes note
			return err
		}
		return nil
	}
	return s.flushJournal()
}

// flushUnasked does not let a distant service hold up the journal's flush.
func (s *Store) flushUnasked() {
	s.space.lookAgain()
	if s.flushJournal() == nil && s.shared() {
		s.chores.checkpoint.kick()
	}
}

func (s *Store) flushJournal() error {
	if err := s.failed(); err != nil {
		return err
	}
	return s.fail(s.db.Flush(s.packer.Flush))
}

// publish returns once every block so far is in a published and recorded pack.
func (s *Store) publish() error { return s.packer.Publish() }

// checkpoint moves the journal into the backend.
func (s *Store) checkpoint() error {
	if err := s.failed(); err != nil {
		return err
	}
	err := s.db.Checkpoint(func() error {
		if err := s.space.roomForDatabase(); err != nil {
			return err
		}
		if err := s.publish(); err != nil {
			return err
		}
		return s.failed()
	}, s.packer.Flush)
	if err == nil {
		s.space.outage.Store(nil)
	}
	return s.fail(err)
}

// keepUp follows each operation.
func (s *Store) keepUp() { s.keepWithin(2 * checkpointOverlay) }

// giveWay follows each operation of a long job. It holds the job back early, so that
// the backlog never reaches the size at which every writer has to wait.
func (s *Store) giveWay() {
	runtime.Gosched() // let the operations that waited go first
	s.keepWithin(checkpointOverlay * 3 / 2)
}

// keepWithin starts a checkpoint when one is due, and waits for it when it is overdue.
func (s *Store) keepWithin(overdue int) {
	overlay, journal := s.db.Backlog()
	switch {
	case overlay >= overdue || journal >= 3*checkpointJournal:
		_ = s.checkpoint() // fail has taken note, and the operation itself is committed
	case overlay >= checkpointOverlay || journal >= checkpointJournal:
		s.chores.checkpoint.kick()
	}
}

// recordPack durably notes a pack that has been published.
func (s *Store) recordPack(no cas.PackNo, pack *cas.Pack) error {
	err := s.commit(func(t *txn) error {
		key := meta.Key(meta.KindPack, no)
		if known, err := t.Get(key); known != nil || err != nil {
			return err // a second try
		}
		t.Put(key, pack)
		t.counts.thin(no)
		return t.countPack(no, pack, +1)
	}, nil)
	if err != nil {
		return err
	}
	s.counters.stored.Add(pack.Size)
	return s.flushJournal()
}

// countPack adds a pack to the totals, or takes it out.
func (t *txn) countPack(no cas.PackNo, pack *cas.Pack, sign int64) error {
	var totals meta.PackTotals
	if err := meta.Require(t, meta.PackTotalsKey, &totals); err != nil {
		return err
	}
	totals.Last = max(totals.Last, no)
	add(&totals.Packs, sign, 1)
	add(&totals.Stored, sign, pack.Size)
	add(&totals.Content, sign, pack.Content())
	t.Put(meta.PackTotalsKey, &totals)
	return nil
}

// publishedPack returns nil for a pack that is not recorded.
func (s *Store) publishedPack(no cas.PackNo) (pack *cas.Pack, err error) {
	err = s.db.View(func(r meta.Reader) error {
		pack = new(cas.Pack)
		found, err := meta.Load(r, meta.Key(meta.KindPack, no), pack)
		if !found || err != nil {
			pack = nil
		}
		return err
	})
	return pack, err
}

// notes readies new blocks for the record that first names them, drawing on the
// reserve if another program has taken the room that their writer claimed.
func (s *Store) notes(refs []cas.Ref) ([]cas.Note, error) {
	notes, err := s.packer.Notes(refs)
	for disk.IsFull(err) && s.space.spareForData() {
		notes, err = s.packer.Notes(refs)
	}
	return notes, s.fail(err)
}
