package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/meta"
)

// RepairReport says what a repair did, and what is left. It lists a few repairs of
// each kind, and up to a thousand losses.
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
	notes    repairNotes
	rebuilt  bool // the database, so that no block is counted
	unsaved  bool // the notes have changed

	forms   map[string]int
	queued  []queuedMend
	offered bool // the stage under way has found something to mend
}

type queuedMend struct {
	mend
	saw    [][]byte // the values that it rests on
	format string
	args   []any
}

// did lists only the first few of many mends of one form, as a rebuild makes.
func (r *repair) did(format string, args ...any) {
	if r.forms == nil {
		r.forms = map[string]int{}
	}
	r.report.RepairCount++
	if r.forms[format]++; r.forms[format] > 5 {
		return
	}
	r.report.Repairs = append(r.report.Repairs, fmt.Sprintf(format, args...))
}

// lose notes that a file, or part of one, has lost its records.
func (r *repair) lose(what string) {
	if !slices.Contains(r.notes.losses, what) {
		r.notes.losses, r.notes.salvageFrom, r.unsaved = listed(r.notes.losses, what), 1, true
	}
}

func (r *repair) saveNotes() error {
	r.unsaved = false
	return r.notes.save(r.root)
}

func (r *repair) result() RepairReport {
	r.report.WentBackTo, r.report.Losses = timeOf(r.notes.wentBackTo), r.notes.losses
	return r.report
}

func (r *repair) queue(seen meta.Reader, m mend, format string, args []any) error {
	q := queuedMend{mend: m, format: format, args: args}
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
	if r.unsaved {
		if err := r.saveNotes(); err != nil {
			return err
		}
	}
	r.pins.gate.Lock()
	defer r.pins.gate.Unlock()
	queued := r.queued
	r.queued = nil
	return r.updateAndTell(func(t *txn) error {
		for _, q := range queued {
			holds, err := r.holds(t, q)
			if holds {
				r.did(q.format, q.args...)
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
	err := inTurn(func() error { return r.notes.load(s.root) }, r.run)
	return r.result(), err
}

func (r *repair) run() error {
	if err := r.writable(); err != nil {
		return err
	}
	r.collector.running.Lock() // keep alone would let it finish removing a pack
	defer r.collector.running.Unlock()
	mended, err := r.mend()
	if err == nil && mended {
		// This moves what can be read out of damaged packs, and takes a new copy.
		_, err = r.collectAll(r.ctx, nil)
	}
	if err == nil && mended {
		r.report.After, err = r.Check(r.ctx, r.progress)
	}
	if err != nil {
		return err
	}
	return dropRepairNotes(r.root)
}

func (r *repair) mend() (mended bool, err error) {
	defer r.keep()()
	before, err := r.check(r.ctx, r.progress)
	if err != nil {
		return false, err
	}
	if r.report.After = before.report; before.unreadable {
		return false, ErrNeedsUnmount
	} else if before.report.Clean() && !r.has(repairName) {
		return false, nil
	}
	return true, inTurn(
		r.mendHeaderFile,
		func() error { return r.mendSpares(before.badSpares) },
		func() error { return r.reindex(before) },
		func() error { _, err := r.mendWith((*checker).sums); return err }, // for the numbers of new inodes
		r.mendRecords,
		r.salvage,
		func() error {
			for _, no := range before.flawed { // they may have had no PackUse to mark
				r.markDamaged(no)
			}
			return r.update((*txn).noteOutdated)
		},
		r.Sync)
}

func (r *repair) mendHeaderFile() error {
	if found, err := header.Read(r.root); err == nil && found == r.header {
		return nil
	}
	r.did(header.FileName + " was restored from the metadata")
	return header.Write(r.root, r.header)
}

// mendSpares sees to bad packs that no block record names.
func (r *repair) mendSpares(bad []cas.Digest) error {
	if label := r.label(); slices.Contains(bad, cas.DigestOf(label)) {
		if err := r.shelf.Put(label, cas.DigestOf(label)); err != nil {
			return err
		}
		r.did("the label was written again")
	}
	upkeep, err := loadUpkeep(current{r.db})
	if err != nil || len(bad) == 0 {
		return err
	}
	if slices.ContainsFunc(upkeep.CopyPacks, func(id cas.Digest) bool { return slices.Contains(bad, id) }) {
		r.did("the metadata was copied again")
	}
	strays, err := r.strays(r.ctx, current{r.db})
	for i := 0; err == nil && i < len(strays); i++ {
		if slices.Contains(bad, strays[i].Digest) {
			err = r.unshelve(strays[i])
		}
	}
	return err
}

// unshelve moves a pack that cannot be used into the store's directory.
func (r *repair) unshelve(p cas.Pack) error {
	content, err := r.readPack(p)
	if err != nil && !cas.IsDamage(err) {
		return err
	}
	aside := "pack.damaged-" + p.Digest.String()
	if err := disk.WriteFile(r.root, aside, content); err != nil {
		return err
	}
	r.did("a damaged pack that no record names was moved to %s", aside)
	return r.removePack(p.Digest)
}
