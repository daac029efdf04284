package meta

import (
	"bytes"
	"errors"
	"slices"
)

// Advance moves a DB whose backend is a Follower to the writer's latest commit,
// between views. On any other it does nothing.
func (db *DB) Advance() error {
	follower, ok := db.backend.(*Follower)
	if !ok {
		return nil
	}
	_, err := follower.Advance(&db.mu)
	return err
}

// followerView is a view that outlives the loss of its connection. It goes on in a
// later commit, provided that all it has read so far is the same there.
type followerView struct {
	db    *DB // its user holds db.mu for reading
	seen  []*knownRun
	moves int
	err   error // it could not go on
}

func (v *followerView) Get(key string) ([]byte, error) {
	value, err := v.db.active.Get(key)
	for errors.Is(err, ErrMoved) && v.move() {
		value, err = v.db.active.Get(key)
	}
	if v.err != nil {
		return nil, v.err
	}
	if err == nil {
		run := &knownRun{Range: Range{key, key + "\x00"}}
		if v.seen = append(v.seen, run); value != nil {
			run.rows = []pgRow{{key, value}}
		}
	}
	return value, err
}

func (v *followerView) Scan(from, to string, visit func(string, []byte) bool) error {
	run := &knownRun{Range: Range{from, from}}
	v.seen = append(v.seen, run)
	for v.err == nil {
		moves, going := v.moves, true
		err := v.db.active.Scan(run.To, to, func(key string, value []byte) bool {
			run.rows, run.To = append(run.rows, pgRow{key, value}), key+"\x00"
			going = visit(key, value)
			return going && v.moves == moves // or the visitor's own reads have moved on
		})
		switch {
		case errors.Is(err, ErrMoved):
			v.move()
		case err != nil || !going:
			return err
		case v.moves == moves:
			run.To = to
			return nil
		}
	}
	return v.err
}

// move reports whether the view can go on.
func (v *followerView) move() bool {
	for v.err == nil {
		v.moves++
		v.db.mu.RUnlock()
		v.err = v.db.Advance()
		v.db.mu.RLock()
		same, err := v.stillHolds()
		switch {
		case v.err != nil || errors.Is(err, ErrMoved):
		case err != nil:
			v.err = err
		case !same:
			v.err = ErrMoved
		default:
			return true
		}
	}
	return false
}

func (v *followerView) stillHolds() (bool, error) {
	for i := 0; v.err == nil && i < len(v.seen); i++ {
		var rows []pgRow
		err := v.db.active.Scan(v.seen[i].From, v.seen[i].To, func(key string, value []byte) bool {
			rows = append(rows, pgRow{key, value})
			return true
		})
		if err != nil || !slices.EqualFunc(rows, v.seen[i].rows, func(a, b pgRow) bool { return a.key == b.key && bytes.Equal(a.value, b.value) }) {
			return false, err
		}
	}
	return true, nil
}
