package meta

import "github.com/qssfs/qssfs/internal/codec"

// Checkpoint moves every operation so far into the backend, and drops that part
// of the journal. Callers who wait together share one.
//
// prepare runs once the operations are set apart. It must publish and record
// every pack that they name. blocks is as for Flush.
func (db *DB) Checkpoint(prepare, blocks func() error) error {
	if db.journal == nil {
		return nil
	}
	wanted, _ := db.journal.position()
	db.checkpointMu.Lock()
	defer db.checkpointMu.Unlock()
	for db.state.Checkpoint < wanted {
		if db.frozen == nil { // or else an earlier checkpoint failed, and goes first
			db.freeze()
		}
		if err := db.applyFrozen(prepare, blocks); err != nil {
			return err
		}
	}
	return nil
}

func (db *DB) freeze() {
	db.updateMu.Lock()
	defer db.updateMu.Unlock()
	db.frozenUpTo = db.journal.rotate()
	db.mu.Lock()
	defer db.mu.Unlock()
	db.frozen, db.active = db.active, newOverlay(db.active)
}

func (db *DB) applyFrozen(prepare, blocks func() error) error {
	if err := prepare(); err != nil {
		return err
	}
	// The packs were recorded after the freeze. Their records depend on no other,
	// so they go along ahead of their turn, and the backend is whole by itself.
	// The flush covers them, or a replay could put older totals over them.
	ahead := db.recordedPacks()
	if err := db.journal.flush(blocks); err != nil {
		return err
	}
	state := db.state
	state.Checkpoint = db.frozenUpTo
	err := db.backend.Apply(func(yield func(string, []byte) bool) {
		going := true
		put := func(key string, s slot) bool {
			going = going && yield(key, sumValue(key, s.value))
			return going
		}
		db.frozen.slots.Scan(func(key string, s slot) bool {
			_, superseded := ahead[key]
			return superseded || put(key, s)
		})
		for key, s := range ahead {
			put(key, s)
		}
		put(stateKey, slot{value: codec.Append(nil, &state)})
	})
	if err != nil {
		return err
	}
	db.state.Checkpoint = state.Checkpoint

	below := stored(db.backend)
	db.updateMu.Lock()
	db.mu.Lock()
	db.active.below, db.frozen = below, nil
	db.mu.Unlock()
	db.updateMu.Unlock()
	return db.journal.drop(state.Checkpoint)
}

// recordedPacks returns the changes to pack records since the freeze.
func (db *DB) recordedPacks() map[string]slot {
	db.mu.RLock()
	defer db.mu.RUnlock()
	packs, changes := All(KindPack), map[string]slot{}
	db.active.slots.Ascend(packs.From, func(key string, s slot) bool {
		if key < packs.To {
			changes[key] = s
		}
		return key < packs.To
	})
	return changes
}
