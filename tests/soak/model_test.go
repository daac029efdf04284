package soak_test

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeebo/blake3"
)

// A state gives the digest of each name's content.
type state map[string]string

// In a change, these stand in place of a digest.
const (
	absent   = ""
	anything = "?"
)

var errWrong = errors.New("the store is not what it acknowledged")

func digest(data []byte) string { return fmt.Sprintf("%d:%.16x", len(data), blake3.Sum256(data)) }

func (s state) digest() string { return digest(fmt.Append(nil, s)) } // fmt sorts maps

// A model is what the store must hold.
type model struct {
	acknowledged state
	unanswered   state // each of these changes may or may not have been made
}

func newModel() model { return model{acknowledged: state{}} }

// change notes the changes that op makes.
func (m *model) change(changes state, op func() error) error {
	m.unanswered = changes
	if err := op(); err != nil {
		return err
	}
	maps.Copy(m.acknowledged, changes)
	maps.DeleteFunc(m.acknowledged, func(_, sum string) bool { return sum == absent })
	m.unanswered = nil
	return nil
}

// compare also settles the unanswered changes: what was seen once must stay.
func (m *model) compare(found state) error {
	all := maps.Clone(found)
	maps.Copy(all, m.acknowledged)
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(all)) {
		got, want := found[name], m.acknowledged[name]
		if other, open := m.unanswered[name]; got != want && (!open || other != got && other != anything) {
			faults = append(faults, fmt.Errorf("%w: %s is %q, not %q (or, unanswered, %q)", errWrong, name, got, want, other))
		}
	}
	m.acknowledged, m.unanswered = found, nil
	return errors.Join(faults[:min(len(faults), 10)]...)
}

// A writer owns one bucket and its snapshots.
type writer struct {
	soak             *soak
	bucket           string
	files, snapshots model
	taken            int

	write         func() error                    // one step
	snapshotEvery int                             // steps, on average
	read          func(dir string) (state, error) // the bucket or a snapshot of it
	resume        func() error                    // with each new daemon
}

const keptSnapshots = 2

func (s *soak) newWriter(bucket string, snapshotEvery int) *writer {
	s.Sub(bucket)
	return &writer{
		soak: s, bucket: bucket, files: newModel(), snapshots: newModel(),
		snapshotEvery: snapshotEvery, read: readTree, resume: func() error { return nil },
	}
}

func (w *writer) dir() string { return w.soak.Path(w.bucket) }

func (w *writer) step() error {
	if err := w.write(); err != nil || w.taken > 0 && rand.N(w.snapshotEvery) > 0 {
		return err
	}
	w.taken++
	name := fmt.Sprintf("%08d", w.taken)
	err := w.snapshots.change(state{name: w.files.acknowledged.digest()}, func() error {
		return w.soak.qssfs("snapshot", "create", w.dir(), name)
	})
	if err != nil {
		return err
	}
	pruned, names := state{}, slices.Sorted(maps.Keys(w.snapshots.acknowledged))
	for _, name := range names[:max(0, len(names)-keptSnapshots)] {
		pruned[name] = absent
	}
	return w.snapshots.change(pruned, func() error {
		return w.soak.qssfs("snapshot", "prune", w.dir(), "--keep-last", fmt.Sprint(keptSnapshots))
	})
}

func (w *writer) compare() error {
	files, err := w.read(w.dir())
	if err != nil {
		return err
	}
	folder, snapshots := w.soak.Path("_snapshots", w.bucket), state{}
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		kept, err := w.read(filepath.Join(folder, entry.Name()))
		if err != nil {
			return err
		}
		snapshots[entry.Name()] = kept.digest()
	}
	return errors.Join(w.files.compare(files), w.snapshots.compare(snapshots))
}

// readTree passes over dot files, which are rsync's unfinished ones.
func readTree(dir string) (state, error) {
	found, buffer := state{}, make([]byte, 1<<20)
	return found, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		hash := blake3.New()
		n, err := io.CopyBuffer(hash, struct{ io.Reader }{f}, buffer)
		found[path[len(dir)+1:]] = fmt.Sprintf("%d:%.16x", n, hash.Sum(nil))
		return errors.Join(err, f.Close())
	})
}
