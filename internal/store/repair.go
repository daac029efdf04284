package store

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/meta"
)

// RepairReport says what a repair did, and what is left. Its lists stop at a thousand.
type RepairReport struct {
	RepairCount uint64   `json:"repair_count"`
	Repairs     []string `json:"repairs,omitempty"`
	// WentBackTo is the moment of the copy from which the metadata was rebuilt.
	WentBackTo time.Time `json:"went_back_to,omitzero"`
	// Losses says what could not be kept, and where any remains of it are.
	Losses []string `json:"losses,omitempty"`
	// After is a check of the result. It names the files that could not be restored.
	After CheckReport `json:"after"`
}

// Clean reports whether the store is now free of damage.
func (r RepairReport) Clean() bool { return r.After.Clean() }

// repair runs the stages of a check, and applies the mends that they offer. Each
// mend is an ordinary operation that brings a record nearer to the truth, so a
// repair can run beside writers, and be cut short.
type repair struct {
	*Store
	ctx      context.Context
	progress func(done, total uint64)
	report   RepairReport
	// salvageFrom is the first pack whose unnamed blocks may be those of lost files,
	// or zero if none was lost.
	salvageFrom cas.PackNo

	queued  []queuedMend
	offered bool // the stage under way has found something to mend
}

type queuedMend struct {
	mend
	saw  [][]byte // the values that it rests on
	what string
}

func (r *repair) did(what string) {
	r.report.RepairCount++
	r.report.Repairs = listed(r.report.Repairs, what)
}

// lose notes a file of which only the name was left.
func (r *repair) lose(path string) {
	r.report.Losses, r.salvageFrom = listed(r.report.Losses, path+" had lost its inode"), 1
}

func (r *repair) queue(seen meta.Reader, m mend, what string) error {
	q := queuedMend{mend: m, what: what}
	for _, key := range m.restsOn {
		value, err := seen.Get(key)
		if err != nil {
			return err
		}
		q.saw = append(q.saw, value)
	}
	if r.queued, r.offered = append(r.queued, q), true; len(r.queued) < stepBlocks {
		return nil
	}
	return r.flush()
}

// flush applies the queued mends that still hold. The next round finds the others again.
func (r *repair) flush() error {
	r.pins.gate.Lock()
	defer r.pins.gate.Unlock()
	queued := r.queued
	r.queued = nil
	return r.updateAndTell(func(t *txn) error {
		for _, q := range queued {
			holds, err := r.holds(t, q)
			if holds {
				r.did(q.what)
				err = q.apply(t)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (r *repair) holds(t *txn, q queuedMend) (bool, error) {
	for i, key := range q.restsOn {
		value, err := t.Get(key)
		if err != nil || !bytes.Equal(value, q.saw[i]) {
			return false, err
		}
		switch meta.Kind(key[0]) {
		case meta.KindBlock: // its writer may take it for new, and start its count afresh
			if r.pins.has(meta.KeyBlock(key)) {
				return false, nil
			}
		case meta.KindObject: // it is written back as the operation ends
			if t.nodes[keyIno(key)] != nil {
				return false, nil
			}
		}
	}
	return true, nil
}

// mendWith runs one stage, and reports whether that found anything.
func (r *repair) mendWith(run stage) (bool, error) {
	c := r.newChecker(r.ctx)
	c.repair, r.offered = r, false
	if err := c.onSnapshot(func() error { return run(c) }); err != nil {
		return false, err
	}
	return r.offered, r.flush()
}

// maxRounds ends a repair that writers keep overtaking.
const maxRounds = 256

// mendRecords starts over whenever a stage finds something, until none does.
func (r *repair) mendRecords() error {
	for i, round := 0, 0; i < len(recordStages) && round < maxRounds; i++ {
		if found, err := r.mendWith(recordStages[i]); err != nil {
			return err
		} else if found {
			i, round = -1, round+1
		}
	}
	return nil
}

// ErrNeedsUnmount refuses a repair that cannot be made while the store is open.
var ErrNeedsUnmount = errors.New("the metadata cannot be read in full; unmount the store and repair it again")

// Repair mends an open store, beside other calls. Metadata that cannot be read takes
// the function of the same name. progress may be nil, and starts again for each
// reading of the packs.
func (s *Store) Repair(ctx context.Context, progress func(done, total uint64)) (RepairReport, error) {
	r := &repair{Store: s, ctx: ctx, progress: progress}
	err := r.run()
	return r.report, err
}

func (r *repair) run() error {
	if err := r.writable(); err != nil {
		return err
	}
	if mended, err := r.mend(); err != nil || !mended {
		return err
	}
	// The collector moves what can be read out of damaged packs.
	_, err := r.Collect(r.ctx, nil)
	if err == nil {
		r.report.After, err = r.Check(r.ctx, r.progress)
	}
	return err
}

func (r *repair) mend() (mended bool, err error) {
	defer r.keep()()
	before, err := r.check(r.ctx, r.progress)
	if err != nil {
		return false, err
	}
	if r.report.After = before.report; before.unreadable {
		return false, ErrNeedsUnmount
	} else if before.report.Clean() && r.salvageFrom == 0 {
		return false, nil
	}
	return true, inTurn(r.mendSpares, func() error { return r.reindex(before) }, r.mendRecords, r.salvage, r.Sync)
}

// mendSpares writes the header and the label again if they need it.
func (r *repair) mendSpares() error {
	if found, err := header.Read(r.root); err != nil || found != r.header {
		if err := header.Write(r.root, r.header); err != nil {
			return err
		}
		r.did(header.FileName + " was restored from the metadata")
	}
	label := r.label()
	if err := r.verifySpare(cas.DigestOf(label)); cas.IsDamage(err) {
		r.did("the label was written again")
	}
	return r.shelf.Put(label, cas.DigestOf(label))
}
