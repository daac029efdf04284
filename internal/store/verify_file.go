package store

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/qssfs/qssfs/cas"
)

// Verify reads a file's blocks from storage, past the cache and whatever
// verify_on_read says, and hashes them. Damage is an error that wraps codec.ErrCorrupt.
func (h *Handle) Verify(ctx context.Context) error {
	if err := h.Flush(); err != nil {
		return err
	}
	s, reader := h.s, h.s.reader.Uncached()
	var failed *cas.DamageError
	for at := uint64(0); ctx.Err() == nil; {
		p, err := s.planRead(h.ino, at, at+readStep)
		if err != nil || at >= p.size {
			return err
		}
		if failed != nil && slices.Contains(p.refs, failed.Ref) { // so it had not merely moved
			s.markDamaged(failed.Pack)
			return failed
		}
		reader.Read(p.refs, true, func(_ int, _ []byte, bad error) { err = cmp.Or(err, bad) })
		if err == nil {
			at += readStep
		} else if !errors.As(err, &failed) {
			return err
		}
	}
	return ctx.Err()
}
