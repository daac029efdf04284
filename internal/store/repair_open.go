package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/meta"
)

// Repair mends the store at path, which no process may have open, and which need not
// open at all. It can be killed and run again. progress is as for Store.Repair.
func Repair(ctx context.Context, path string, opt Options, progress func(done, total uint64)) (RepairReport, error) {
	opt.Create, opt.ReadOnly = false, false
	root, err := lockRoot(path, opt)
	if err != nil {
		return RepairReport{}, err
	}
	report, err := repairOn(ctx, root.dir, configured, opt, progress)
	return report, errors.Join(err, root.Close())
}

// closedRepair is a repair that opens and closes the store as it needs. Its Store
// is not always more than some of the parts.
type closedRepair struct {
	repair
	with backends
	opt  Options
}

func repairOn(ctx context.Context, root disk.Dir, with backends, opt Options, progress func(done, total uint64)) (RepairReport, error) {
	opt.Create, opt.ReadOnly, opt.manual, opt.repairing = false, false, true, true
	r := &closedRepair{repair{Store: newStore(root, opt), ctx: ctx, progress: progress}, with, opt}
	r.opt.seize = r.seizePacks
	err := inTurn(func() error { return r.notes.load(root) }, r.openSomehow, r.recordAndRun)
	if errors.Is(err, ErrNeedsUnmount) {
		err = inTurn(r.copyWhatCanBeRead, r.rebuild, r.reopen, r.recordAndRun)
	}
	if err == nil {
		err = r.Close()
	}
	return r.result(), errors.Join(err, r.release())
}

// reset leaves a Store of which nothing is open.
func (r *closedRepair) reset() error {
	err := r.release()
	r.Store = newStore(r.root, r.opt)
	return err
}

func (r *closedRepair) reopen() error {
	return inTurn(r.reset, func() error { return r.open(r.with, r.opt) })
}

// openSomehow tries each remedy, the mildest first, until the store opens.
func (r *closedRepair) openSomehow() error {
	if r.notes.rebuilding {
		return inTurn(r.rebuild, r.reopen)
	}
	err := r.reopen()
	if r.isDamage(err) {
		err = inTurn(r.reset, r.mendFiles, r.reopen)
	}
	if torn, ok := errors.AsType[*meta.JournalError](err); ok {
		err = inTurn(r.reset, func() error { return r.cutJournal(torn) }, r.reopen)
	}
	if errors.Is(err, codec.ErrCorrupt) && !r.shared() {
		err = inTurn(r.rebuild, r.reopen)
	}
	return err
}

func (r *closedRepair) isDamage(err error) bool {
	return errors.Is(err, codec.ErrCorrupt) || isHeaderFault(err) && r.has(journalName)
}

func (r *closedRepair) openShelf() (err error) {
	if err = r.checkBackends(); err == nil {
		r.shelf, err = r.with.shelf(r.Store, false)
	}
	if err == nil {
		r.closers = append(r.closers, r.shelf.Close)
	}
	return err
}

// mendFiles makes the headers and the journal's mark agree with the database.
func (r *closedRepair) mendFiles() error {
	if err := r.openShelf(); err != nil {
		return err
	}
	backend, err := r.with.metadata(r.Store, false)
	if err != nil {
		return err
	}
	r.closers = append(r.closers, backend.Close)
	state, err := meta.ReadState(backend)
	if err != nil {
		return err
	} else if state == nil {
		return codec.Corruptf("the metadata is empty")
	}
	mark, err := r.readMark()
	if errors.Is(err, codec.ErrCorrupt) {
		mark = nil
	} else if err != nil {
		return err
	} else if mark != nil && mark.Store != state.Store {
		return state.Admit(mark)
	}
	if err := r.mendHeaders(backend, state); err != nil {
		return err
	}
	return r.mendMark(state, mark)
}

func (r *closedRepair) mendHeaders(backend meta.Backend, state *meta.State) error {
	stored, err := backend.Get(header.Key)
	if err != nil {
		return err
	}
	inside, insideErr := header.Parse(stored)
	outside, outsideErr := header.Read(r.root)
	// The database has checksums, so it has the say, unless the packs disagree.
	if insideErr == nil && outsideErr == nil && inside.Width != outside.Width {
		insideErr = r.verifySpare(cas.DigestOf(cas.Label(state.Store, cas.Width(inside.Width))))
	}
	switch {
	case outsideErr == nil && bytes.Equal(stored, outside.Bytes()):
		return nil
	case insideErr == nil:
		r.did(header.FileName + " was restored from the metadata")
		return header.Write(r.root, inside)
	case outsideErr == nil:
		r.did("the header in the metadata was restored from " + header.FileName)
		return backend.Apply(func(yield func(string, []byte) bool) { yield(header.Key, outside.Bytes()) })
	}
	return outsideErr
}

// mendMark writes a mark under which whatever the journal still holds is replayed.
func (r *closedRepair) mendMark(state *meta.State, mark *meta.Mark) error {
	loss := "the journal had lost its mark, so any changes that were at its end are not known"
	if mark != nil {
		cause := state.Admit(mark)
		if cause == nil {
			return nil
		}
		if _, newest, err := r.surveyShelf(r.ctx); err != nil {
			return err
		} else if newest != nil && newest.State.Checkpoint >= state.Checkpoint && !r.shared() {
			return cause // the copy is the later of the two
		}
		loss = fmt.Sprintf("the latest changes were lost (%v)", cause)
	}
	return r.replaceMark(*state.Mark(), loss)
}

func (r *closedRepair) cutJournal(torn *meta.JournalError) error {
	mark, err := r.readMark()
	if err != nil {
		return err
	}
	mark.Flushed = torn.Whole
	return r.replaceMark(*mark, fmt.Sprintf("the journal was damaged, and its last %d operations or more were lost", torn.Flushed-torn.Whole))
}

// replaceMark keeps a copy of the journal first, since recovery drops what it cannot replay.
func (r *closedRepair) replaceMark(mark meta.Mark, loss string) error {
	names, err := r.journalDir.List()
	if aside := asideName(journalName); len(names) > 1 {
		loss, err = loss+"; the journal as it was is in "+aside, r.copyJournal(names, aside)
	}
	if err != nil {
		return err
	}
	r.notes.wentBack, r.notes.losses = true, append(r.notes.losses, loss)
	r.did("the journal was given a new mark")
	return inTurn(r.saveNotes, func() error { return meta.WriteMark(r.journalDir, mark) })
}

func asideName(name string) string {
	return name + ".damaged-" + time.Now().UTC().Format("20060102-150405.000")
}

func (r *closedRepair) copyJournal(names []string, aside string) error {
	dir, err := disk.MakeSub(r.root, aside)
	if err != nil {
		return err
	}
	for i := 0; err == nil && i < len(names); i++ {
		var data []byte
		if data, err = disk.ReadFile(r.journalDir, names[i]); err == nil {
			err = disk.WriteFile(dir, names[i], data)
		}
	}
	return errors.Join(err, dir.Close())
}
