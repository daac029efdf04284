package meta

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
)

// ErrReadOnly refuses a change to a DB that was opened with no journal.
var ErrReadOnly = errors.New("the metadata is open for reading only")

// DB is the metadata: a backend, behind a redo journal and its overlay in memory.
// Operations take turns; reads run beside them and see each whole or not at all.
type DB struct {
	backend Backend
	width   cas.Width
	journal *journal // nil when read-only

	// Locks are taken in the order of the fields.
	checkpointMu sync.Mutex
	state        State
	frozenUpTo   uint64

	updateMu sync.Mutex
	tx       Tx

	// mu guards the overlays against readers. Changing them takes updateMu too.
	mu     sync.RWMutex
	active *overlay
	frozen *overlay // on its way to the backend, or nil
}

// Format makes a new store's metadata in an empty backend, with the records that
// fill puts. The state goes last, so a Format that is cut short can be done again.
func Format(backend Backend, hdr header.Header, store cas.StoreID, fill func(*Tx)) (*State, error) {
	state := &State{Store: store, Cutter: cas.CutterName, Features: features}
	_, _ = rand.Read(state.Journal[:]) // never fails
	var tx Tx
	tx.reset()
	tx.set(change{key: header.Key, value: hdr.Bytes()})
	fill(&tx)
	tx.Put(stateKey, state)
	return state, backend.Apply(func(yield func(string, []byte) bool) {
		for _, c := range tx.changes {
			if !yield(c.key, sumValue(c.key, c.value)) {
				return
			}
		}
	})
}

// NewDB returns the backend's metadata, for reading only until Recover is called.
func NewDB(backend Backend, state State, width cas.Width) *DB {
	db := &DB{backend: backend, state: state, width: width, active: newOverlay(stored(backend))}
	db.tx.reset()
	return db
}

// stored returns a reader of the backend that lasts until a checkpoint next changes it.
func stored(backend Backend) Reader {
	if _, changesUnseen := backend.(*Follower); changesUnseen {
		return checked{backend}
	}
	return newRecall(checked{backend})
}

// Admit checks that a journal's mark and the backend belong together.
func (s *State) Admit(mark *Mark) error {
	switch {
	case mark.Store != s.Store:
		return fmt.Errorf("the journal is that of store %s, but the metadata is that of store %s", mark.Store, s.Store)
	case mark.Journal != s.Journal:
		return codec.Corruptf("the metadata was not written from this journal")
	case mark.Checkpoint > s.Checkpoint:
		return codec.Corruptf("the metadata has gone back to record %d, after it held %d", s.Checkpoint, mark.Checkpoint)
	}
	return nil
}

// Recover replays the journal in dir, gives blocks the notes that it keeps, and
// opens the DB for changes. When the disk is full the journal calls makeRoom,
// which reports whether to try again.
func (db *DB) Recover(dir disk.Dir, mark Mark, blocks *cas.Salvage, makeRoom func(bytes int) bool) error {
	j := &journal{dir: dir, mark: mark, last: db.state.Checkpoint, makeRoom: makeRoom}
	j.idle.L = &j.mu
	var err error
	if j.markFile, err = dir.Open(markName, os.O_RDWR); err == nil {
		err = j.replay(blocks, db.active.apply)
	}
	if err != nil {
		return errors.Join(err, j.close())
	}
	db.journal = j
	return nil
}

// Store returns the store's id.
func (db *DB) Store() cas.StoreID { return db.state.Store }

// Backend returns what lies behind the journal.
func (db *DB) Backend() Backend { return db.backend }

// View runs read on the current state, which stands still meanwhile. It must be
// brief, and must not call the DB.
func (db *DB) View(read func(Reader) error) error {
	db.mu.RLock()
	defer db.mu.RUnlock()
	if _, ok := db.backend.(*Follower); ok {
		return read(&followerView{db: db})
	}
	return read(db.active)
}

// Update runs op alone, and unless that fails commits its changes as one journal
// record, which reaches the host first. Then it runs done, if not nil, still alone.
func (db *DB) Update(op func(*Tx) error, done func()) error {
	if db.journal == nil {
		return ErrReadOnly
	}
	db.updateMu.Lock()
	defer db.updateMu.Unlock()
	tx := &db.tx
	defer tx.reset()
	tx.base = db.active
	if err := op(tx); err != nil {
		return err
	}
	if len(tx.changes) > 0 {
		if err := db.journal.append(&operation{width: db.width, notes: tx.notes, changes: tx.changes}); err != nil {
			return &WriteError{err}
		}
		db.mu.Lock()
		for _, c := range tx.changes {
			db.active.apply(c)
		}
		db.mu.Unlock()
	}
	if done != nil {
		done()
	}
	return nil
}

// WriteError says that an operation was not committed because the journal could
// not be written.
type WriteError struct{ Err error }

func (e *WriteError) Error() string { return e.Err.Error() }
func (e *WriteError) Unwrap() error { return e.Err }

// Flush makes every operation so far durable in the journal, after blocks has done
// so for the blocks that they name. Once it has failed it never succeeds.
func (db *DB) Flush(blocks func() error) error {
	if db.journal == nil {
		return nil
	}
	return db.journal.flush(blocks)
}

// Backlog returns the size of what the next checkpoint has to do.
func (db *DB) Backlog() (overlayBytes int, journalBytes int64) {
	if db.journal == nil {
		return 0, 0
	}
	_, journalBytes = db.journal.position()
	db.mu.RLock()
	defer db.mu.RUnlock()
	return db.active.size, journalBytes
}

// Snapshot returns the current state, to be read at leisure while changes go on.
func (db *DB) Snapshot() (Snapshot, error) {
	db.updateMu.Lock()
	defer db.updateMu.Unlock()
	base, err := db.backend.Snapshot()
	if err != nil {
		return nil, err
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	var below Reader = checked{base}
	if db.frozen != nil {
		// It covers whatever part of itself the backend has by now.
		below = &overlay{slots: db.frozen.slots, below: below}
	}
	return snapshot{db.active.over(below), base}, nil
}

type snapshot struct {
	Reader
	base Snapshot
}

func (s snapshot) Close() { s.base.Close() }

// Close closes the journal and the backend. It makes nothing durable.
func (db *DB) Close() error {
	var err error
	if db.journal != nil {
		err = db.journal.close()
	}
	return errors.Join(err, db.backend.Close())
}
