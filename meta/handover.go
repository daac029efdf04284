package meta

import (
	"crypto/rand"
	"errors"
	"maps"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
)

// Handover starts a new journal in dir, which goes on from the backend's state, and
// makes it the only one that will be replayed over that. It returns the new mark.
//
// Whatever records dir holds are dropped first. A crash here leaves a mark that the
// backend does not know, and so another Handover.
func Handover(backend Backend, state *State, dir disk.Dir) (*Mark, error) {
	firsts, err := Segments(dir)
	for _, first := range firsts {
		err = errors.Join(err, dir.Remove((&segment{first: first}).name()))
	}
	if err = errors.Join(err, dir.Sync()); err != nil {
		return nil, err
	}
	_, _ = rand.Read(state.Journal[:]) // never fails
	mark := state.Mark()
	if err := WriteMark(dir, *mark); err != nil {
		return nil, err
	}
	return mark, backend.Apply(maps.All(map[string][]byte{stateKey: sumValue(stateKey, codec.Append(nil, state))}))
}

// Mark returns the mark of a journal that holds nothing beyond the state.
func (s *State) Mark() *Mark {
	return &Mark{Store: s.Store, Journal: s.Journal, Checkpoint: s.Checkpoint, Flushed: s.Checkpoint}
}

// Handover gives a journal that holds nothing a new name, so that no copy of its
// directory is replayed over what follows. No other call may be under way.
func (db *DB) Handover() error {
	old := db.journal
	db.journal = nil
	if err := old.close(); err != nil {
		return err
	}
	mark, err := Handover(db.backend, &db.state, old.dir)
	for disk.IsFull(err) && old.makeRoom(0) {
		mark, err = Handover(db.backend, &db.state, old.dir)
	}
	if err != nil {
		return err
	}
	return db.Recover(old.dir, *mark, nil, old.makeRoom)
}
