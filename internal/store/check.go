package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/meta"
)

// maxListed bounds each list in a report.
const maxListed = 1000

func listed[T any](list []T, item T) []T {
	if len(list) < maxListed {
		return append(list, item)
	}
	return list
}

// CheckReport says what a check read and found. Its lists stop at a thousand.
type CheckReport struct {
	Inodes uint64 `json:"inodes"`
	Blocks uint64 `json:"blocks"`
	Packs  uint64 `json:"packs"`
	Bytes  uint64 `json:"bytes"` // of the packs

	ProblemCount uint64   `json:"problem_count"`
	Problems     []string `json:"problems,omitempty"`
	// DamagedFileCount counts the files that cannot be read in full, and
	// DamagedFiles has each of their paths.
	DamagedFileCount uint64   `json:"damaged_file_count"`
	DamagedFiles     []string `json:"damaged_files,omitempty"`
}

// Clean reports whether the check found no damage.
func (r CheckReport) Clean() bool { return r.ProblemCount == 0 }

// Check opens the store at path for reading and checks it. Damage that keeps it from
// opening is in the report: an error means that it could not be checked.
func Check(ctx context.Context, path string, opt Options, progress func(done, total uint64)) (CheckReport, error) {
	opt.Create, opt.ReadOnly = false, true
	s, err := Open(path, opt)
	if IsDamage(path, err) {
		return CheckReport{ProblemCount: 1, Problems: []string{err.Error()}}, nil
	} else if err != nil {
		return CheckReport{}, err
	}
	report, err := s.Check(ctx, progress)
	return report, errors.Join(err, s.Close())
}

// IsDamage reports whether an error from Open says that the store at path is damaged.
func IsDamage(path string, err error) bool {
	if !isHeaderFault(err) {
		return errors.Is(err, codec.ErrCorrupt)
	}
	_, err = os.Lstat(filepath.Join(path, journalName)) // or else it never was a store
	return err == nil
}

func isHeaderFault(err error) bool {
	return !errors.Is(err, codec.ErrNewer) && slices.ContainsFunc([]error{
		header.ErrNoHeader, header.ErrBadMagic, header.ErrUnsupportedVersion, header.ErrUnknownAlgorithm,
		header.ErrUnsupportedWidth, header.ErrWrongLength, header.ErrReservedBytes,
	}, func(fault error) bool { return errors.Is(err, fault) })
}

// Check verifies the whole store as it is at one instant, beside other calls. Nothing
// is collected meanwhile. progress may be nil, and counts the bytes of packs.
func (s *Store) Check(ctx context.Context, progress func(done, total uint64)) (CheckReport, error) {
	defer s.keep()()
	c, err := s.check(ctx, progress)
	if err != nil {
		return CheckReport{}, err
	}
	return c.report, nil
}

func (s *Store) check(ctx context.Context, progress func(done, total uint64)) (*checker, error) {
	if s.writable() == nil {
		if err := s.publish(); err != nil && !disk.IsFull(err) {
			return nil, err
		}
	}
	c := s.newChecker(ctx)
	c.progress = progress
	if err := c.unlessDamage(s.db.Backend().Verify(ctx)); err != nil {
		return nil, err
	}
	return c, c.onSnapshot(func() error {
		err := c.together(append([]stage{
			(*checker).headers, (*checker).packs, (*checker).spares, (*checker).hashes, (*checker).extents,
		}, recordStages...))
		if err == nil {
			err = c.unlessDamage(c.nameFiles())
		}
		slices.Sort(c.report.Problems)
		return err
	})
}

// A stage checks one kind of fact, and depends on no other. Each takes memory that
// follows the number of packs and buckets at most.
type stage func(*checker) error

// recordStages read only metadata. In this order, each can mend what it finds once
// those before it find nothing.
var recordStages = []stage{
	(*checker).listings, (*checker).entries, (*checker).inodes, (*checker).ancestry,
	(*checker).pieceCounts, (*checker).blockCounts, (*checker).packTallies, (*checker).sums,
}

// checker is one check, or one stage of a repair.
type checker struct {
	s        *Store
	ctx      context.Context
	r        meta.Reader // a snapshot
	progress func(done, total uint64)
	repair   *repair // nil unless it mends what it finds

	mu         sync.Mutex
	report     CheckReport
	unreadable bool // some of the metadata is
	bad        map[cas.PackNo]badRanges
	flawed     []cas.PackNo
	badSpares  []cas.Digest
	badTrees   bool         // a piece or a block that a file names is not known
	badInodes  map[Ino]bool // lost, or not matching their MD5
}

func (s *Store) newChecker(ctx context.Context) *checker {
	return &checker{s: s, ctx: ctx, bad: map[cas.PackNo]badRanges{}, badInodes: map[Ino]bool{}}
}

func (c *checker) onSnapshot(work func() error) error {
	snapshot, err := c.s.db.Snapshot()
	if err != nil {
		return err
	}
	defer snapshot.Close()
	c.r = snapshot
	return work()
}

func (c *checker) together(stages []stage) error {
	errs := make([]error, len(stages))
	var running sync.WaitGroup
	for i, run := range stages {
		running.Go(func() { errs[i] = c.unlessDamage(run(c)) })
	}
	running.Wait()
	return cmp.Or(errs...)
}

// unlessDamage turns an error that says that the metadata is damaged into a problem.
func (c *checker) unlessDamage(err error) error {
	if !errors.Is(err, codec.ErrCorrupt) {
		return err
	}
	var known bool
	c.locked(func() { known, c.unreadable = slices.Contains(c.report.Problems, err.Error()), true })
	if !known {
		c.problem("%v", err)
	}
	return nil
}

func (c *checker) locked(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// problem reports what cannot be mended.
func (c *checker) problem(format string, args ...any) {
	c.locked(func() {
		c.report.ProblemCount++
		c.report.Problems = listed(c.report.Problems, fmt.Sprintf(format, args...))
	})
}

// A mend puts records right, if those that it rests on are as the checker saw them.
type mend struct {
	restsOn []string
	apply   func(*txn) error
}

// put is the mend that stores a record, or with nil deletes one.
func put(key string, rec codec.Record, restsOn ...string) mend {
	return mend{append(restsOn, key), func(t *txn) error {
		if rec == nil {
			t.Delete(key)
		} else {
			t.Put(key, rec)
		}
		return nil
	}}
}

// fault reports what can be mended, and in a repair mends it.
func (c *checker) fault(m mend, format string, args ...any) error {
	if c.repair == nil {
		c.problem(format, args...)
		return nil
	}
	return c.repair.queue(c.r, m, format, args)
}

// onAllCores runs the jobs that feed starts, and returns the first error.
func onAllCores(feed func(start func(job func() error) error) error) error {
	jobs, failed := errgroup.WithContext(context.Background())
	jobs.SetLimit(min(runtime.NumCPU()+1, 32))
	err := feed(func(job func() error) error {
		jobs.Go(job)
		return failed.Err()
	})
	return cmp.Or(jobs.Wait(), err)
}
