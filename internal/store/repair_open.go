package store

import (
	"context"
	"errors"
)

// Repair mends the store at path, which no process may have open.
func Repair(ctx context.Context, path string, opt Options, progress func(done, total uint64)) (RepairReport, error) {
	opt.Create, opt.ReadOnly, opt.manual = false, false, true
	s, err := Open(path, opt)
	if err != nil {
		return RepairReport{}, err
	}
	report, err := s.Repair(ctx, progress)
	return report, errors.Join(err, s.Close())
}
