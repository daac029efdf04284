package store

import "github.com/qssfs/qssfs/meta"

// stilled runs do while every write so far is committed, and no other is accepted.
// Flushing the files in turn would not do: a write to the last could get in after an
// earlier write to the first was left out.
func (s *Store) stilled(do func() error) error {
	if err := s.flushFiles(); err != nil { // the bulk of it, while writers still run
		return err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.flushFiles(); err != nil {
		return err
	}
	return do()
}

// atInstant runs read on the store as it is now, with every write so far.
func (s *Store) atInstant(read func(view meta.Reader) error) error {
	var view meta.Snapshot
	err := s.stilled(func() (err error) {
		view, err = s.db.Snapshot()
		return err
	})
	if err != nil {
		return err
	}
	defer view.Close()
	return read(view)
}
