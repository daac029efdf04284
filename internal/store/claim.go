package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/cas/s3shelf"
	"github.com/qssfs/qssfs/internal/disk"
)

// claimName is the file that shows this directory to be the writer of packs in S3.
const claimName = "writer"

// claimPacks refuses a directory whose packs in S3 a copy of it has changed. With
// shared metadata the lease does that.
func (s *Store) claimPacks(seize func() error) error {
	shelf, remote := cas.Origin(s.shelf).(*s3shelf.Shelf)
	if !remote || s.shared() || s.readOnly {
		return nil
	}
	file, err := s.root.Open(claimName, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, file.Close)
	if err := disk.Sync(s.root); err != nil {
		return err
	}
	const refusal = "cannot write to %s: %w; use the directory that wrote last, or if that is lost, "
	switch err := shelf.Claim(s.db.Store(), file, seize); {
	case errors.Is(err, s3shelf.ErrSuperseded):
		return fmt.Errorf(refusal+`delete %s and run "qssfs check --repair"`, s.shelfName(), err, filepath.Join(s.root.Path(), claimName))
	case errors.Is(err, s3shelf.ErrUnclaimed):
		return fmt.Errorf(refusal+`run "qssfs check --repair"`, s.shelfName(), err)
	default:
		return err
	}
}

// seizePacks has the repair keep whatever the last writer stored.
func (r *closedRepair) seizePacks() error {
	r.did("this directory was made the writer of the packs")
	r.notes.wentBack = true
	r.lose("the changes that another copy of the directory may have made are not known")
	return r.saveNotes()
}
