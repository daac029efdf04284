package store

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
)

var errSharedDamage = errors.New("the metadata in PostgreSQL is damaged; restore the database from its backup, and repair again")

// copyWhatCanBeRead shelves a copy of damaged metadata, for rebuild to find. Only
// the records that cannot be read go back to the last copy.
func (r *closedRepair) copyWhatCanBeRead() error {
	if r.shared() {
		return errSharedDamage
	}
	_, older, err := r.surveyShelf(r.ctx)
	if err != nil {
		return err
	}
	taken, olderTaken := time.Now().UnixNano(), int64(0)
	if older != nil {
		taken, olderTaken = max(taken, older.Taken+1), older.Taken
	}
	next, stop := iter.Pull(r.rowsOf(older))
	defer stop()
	p := &patched{older: next}
	if err := r.checkpoint(); err != nil { // a gap would hide what the overlay has in it
		return err
	}
	_, err = r.writeCopy(r.ctx, taken, func(snapshot meta.Reader) meta.Reader { p.Reader = snapshot; return p })
	if errors.Is(err, codec.ErrCorrupt) {
		return nil // the last copy it is
	} else if err != nil {
		return err
	}
	r.notes.rebuilding = true
	if upkeep, err := loadUpkeep(current{r.db}); p.gaps > 0 && (err != nil || upkeep.Outdated != 0 || upkeep.Copied != olderTaken) {
		loss := fmt.Sprintf("%d ranges of the metadata could not be read, and only they went back to the last copy", p.gaps)
		r.notes.wentBack, r.notes.wentBackTo, r.notes.salvageFrom = true, olderTaken, 1
		r.notes.losses = append(r.notes.losses, loss)
		for _, ino := range p.stale {
			r.notes.losses = append(r.notes.losses, fmt.Sprintf("inode %d is as it was in the copy", ino))
		}
	}
	return r.saveNotes()
}

// rebuild moves the database and the journal aside, and makes them anew from the
// newest copy of the metadata, or empty if there is none.
func (r *closedRepair) rebuild() error {
	if err := inTurn(r.reset, r.openShelf); err != nil {
		return err
	}
	head, newest, err := r.surveyShelf(r.ctx)
	if err != nil {
		return err
	} else if head == nil {
		return codec.Corruptf("the metadata is lost, and %s has no pack to rebuild it from", r.shelfName())
	}
	if r.header, err = header.Read(r.root); newest != nil {
		r.header, err = header.Parse(newest.Header[:])
	} else if isHeaderFault(err) || err == nil && r.header.Width != uint8(head.Width) {
		r.header, err = header.New(uint8(head.Width), time.Now()), nil
	}
	if err != nil {
		return err
	}
	if !r.notes.rebuilding {
		if r.notes.salvageFrom > 1 {
			r.notes.salvageFrom = 0 // the copy will say
		}
		if r.notes.rebuilding, r.notes.wentBack = true, true; newest != nil {
			r.notes.wentBackTo = newest.Taken
		} else {
			r.notes.losses = append(r.notes.losses, "there was no copy of the metadata, so all names are lost")
		}
	}
	err = inTurn(r.saveNotes, func() error { return header.Write(r.root, r.header) }, r.moveAside,
		func() error { return r.restore(head.Store, newest) })
	if err != nil {
		return err
	}
	r.notes.rebuilding, r.rebuilt = false, true
	r.did("the database was rebuilt")
	return r.saveNotes()
}

func (r *closedRepair) moveAside() error {
	for _, name := range []string{dbName, journalName} {
		if aside := asideName(name); r.has(name) {
			if err := r.root.Rename(name, aside); err != nil {
				return err
			}
			r.did("%s was moved to %s", name, aside)
		}
	}
	return r.root.Sync()
}

func (r *closedRepair) restore(id cas.StoreID, from *shelvedCopy) error {
	backend, err := r.with.metadata(r.Store, true)
	if err != nil {
		return err
	}
	r.closers = append(r.closers, backend.Close)
	state, err := meta.Format(backend, r.header, id, r.firstRecords)
	if err == nil {
		err = r.eachPart(from, func(part *meta.CopyPart) error { return cmp.Or(r.ctx.Err(), part.Restore(backend)) })
	}
	if err == nil {
		_, err = r.readMark() // which makes the directory
	}
	if err != nil {
		return err
	}
	return meta.WriteMark(r.journalDir, *state.Mark())
}

func (r *closedRepair) recordAndRun() error {
	err := inTurn(r.recordStrays, r.skipNumbers, r.Sync, r.reopen) // so that new packs follow those
	if errors.Is(err, codec.ErrCorrupt) && r.packer != nil {
		return ErrNeedsUnmount
	} else if err != nil {
		return err
	}
	return r.run()
}

// recordStrays records the packs that the metadata does not know. One whose number is
// taken gets a new one.
func (r *closedRepair) recordStrays() error {
	totals, err := loadPackTotals(current{r.db})
	if err != nil {
		return err
	}
	if r.notes.wentBack && r.notes.salvageFrom == 0 {
		r.notes.salvageFrom = totals.Last + 1
		if err := r.saveNotes(); err != nil {
			return err
		}
	}
	strays, err := r.strays(r.ctx, current{r.db})
	for _, renumber := range []bool{false, true} {
		var left []cas.Pack
		for i := 0; err == nil && i < len(strays); i++ {
			var taken bool
			if taken, err = r.recordStray(strays[i], renumber); taken {
				left = append(left, strays[i])
			}
		}
		strays = left
	}
	return err
}

func (r *closedRepair) recordStray(stray cas.Pack, renumber bool) (taken bool, err error) {
	toc, err := r.readTOC(stray)
	if cas.IsDamage(err) {
		return false, nil
	} else if err != nil || toc.Kind != cas.DataPack || toc.Store != r.db.Store() {
		return false, err
	}
	no := toc.No
	stray.Frames = toc.Frames
	err = r.update(func(t *txn) error {
		totals, err := loadPackTotals(t)
		if err != nil {
			return err
		} else if renumber {
			no = totals.Last + 1
		}
		known, err := t.Get(meta.Key(meta.KindPack, no))
		if taken = known != nil || r.packer.IsOpen(no); taken || err != nil {
			return err
		}
		t.Put(meta.Key(meta.KindPack, no), &stray)
		r.did("pack %d was recorded", no)
		return t.countPack(no, &stray, +1)
	})
	return taken, err
}

// skipNumbers passes over any number that an undone operation may have given out.
func (r *closedRepair) skipNumbers() error {
	const leap = 1 << 32
	if !r.notes.wentBack {
		return nil
	}
	return r.update(func(t *txn) error {
		packs, err := loadPackTotals(t)
		t.totals.NextIno, t.totals.NextPiece, packs.Last = t.totals.NextIno+leap, t.totals.NextPiece+leap, packs.Last+leap
		t.Put(meta.PackTotalsKey, &packs)
		return err
	})
}
