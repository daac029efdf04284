package crash_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/qssfs/qssfs/tests/rig"
)

// files is a state of a directory. A content is never changed in place.
type files map[string][]byte

// A change takes a directory from one state to the next.
type change struct {
	text  string
	after files
	// A write can be cut short. It puts data into the named file at offset.
	name   string
	offset int
	data   []byte
}

// A worker changes a directory of its own, one call after another, and
// remembers every state that it passed through since the last crash.
type worker struct {
	*rand.Rand
	dir     string
	fsyncs  bool
	history []change     // the first is the state found after the last crash
	closed  atomic.Int64 // index of the last change that was answered
	flushed int64        // index of the last change before an answered fsync
}

func (w *worker) state() files { return w.history[len(w.history)-1].after }

func (w *worker) path(name string) string { return filepath.Join(w.dir, name) }

// step makes one random change, or a few that belong together.
func (w *worker) step() error {
	names := slices.Sorted(maps.Keys(w.state()))
	fresh := fmt.Sprintf("%016x", w.Uint64())
	if len(names) < 3 {
		return w.write(fresh, 0, w.content(), nil)
	}
	old := names[w.IntN(len(names))]
	content := w.state()[old]
	if len(names) > 10 || len(content) > 8<<20 {
		return w.remove(old)
	}
	switch w.IntN(9) {
	case 0:
		return w.write(old, len(content), w.content(), nil)
	case 1:
		return w.write(old, w.IntN(len(content)+1), w.content(), nil)
	case 2:
		return w.truncate(old, w.IntN(len(content)+1))
	case 3:
		return w.clone(old, fresh)
	case 4:
		if err := w.write(fresh, 0, w.content(), nil); err != nil {
			return err
		}
		return w.rename(fresh, old)
	case 5, 6:
		return w.remove(old)
	}
	return w.write(fresh, 0, w.content(), nil)
}

// popular is what all workers store and delete again and again, so that their
// writes match blocks that the collector is about to take.
var popular = rig.Random("popular", 32<<20)

func (w *worker) content() []byte {
	size := 1 + w.IntN(1<<(8+w.IntN(15)))
	switch w.IntN(4) {
	case 0, 1:
		return popular[w.IntN(7)*4<<20:][:size]
	case 2:
		return fmt.Appendf(nil, "%x", rig.Random(fmt.Sprint(w.Uint64()), size/2+1))
	}
	return rig.Random(fmt.Sprint(w.Uint64()), size)
}

// apply records a change, whose edit gives the next state, and then makes it.
func (w *worker) apply(c change, edit func(files), do func() error) error {
	c.after = maps.Clone(w.state())
	edit(c.after)
	w.history = append(w.history, c)
	if err := do(); err != nil {
		return fmt.Errorf("%s: %w", c.text, err)
	}
	w.closed.Add(1)
	return nil
}

func overwritten(content []byte, offset int, data []byte) []byte {
	return slices.Concat(content[:offset], data, content[min(len(content), offset+len(data)):])
}

// write sends data, or copies it from a source that holds it.
func (w *worker) write(name string, offset int, data []byte, source io.Reader) error {
	if source == nil {
		source = struct{ io.Reader }{bytes.NewReader(data)} // in pieces of 32 KiB
		if w.IntN(2) == 0 {
			source = bytes.NewReader(data)
		}
	}
	c := change{text: fmt.Sprintf("write %d bytes at %d of %s", len(data), offset, name), name: name, offset: offset, data: data}
	return w.apply(c, func(next files) { next[name] = overwritten(next[name], offset, data) }, func() error {
		f, err := os.OpenFile(w.path(name), os.O_WRONLY|os.O_CREATE, 0o644)
		if err != nil {
			return err
		}
		if _, err = f.Seek(int64(offset), io.SeekStart); err == nil {
			_, err = io.Copy(f, source)
		}
		if err == nil {
			err = w.maybeFsync(f)
		}
		return errors.Join(err, f.Close())
	})
}

func (w *worker) maybeFsync(f *os.File) error {
	if !w.fsyncs || w.IntN(4) > 0 {
		return nil
	}
	err := f.Sync()
	if err == nil {
		w.flushed = int64(len(w.history) - 1)
	}
	return err
}

func (w *worker) maybeFsyncDirectory() error {
	dir, err := os.Open(w.dir)
	if err != nil {
		return err
	}
	return errors.Join(w.maybeFsync(dir), dir.Close())
}

// clone uses copy_file_range, as io.Copy does between files.
func (w *worker) clone(from, to string) error {
	source, err := os.Open(w.path(from))
	if err != nil {
		return err
	}
	return errors.Join(w.write(to, 0, w.state()[from], source), source.Close())
}

func (w *worker) truncate(name string, size int) error {
	return w.apply(change{text: fmt.Sprintf("truncate %s to %d", name, size)},
		func(next files) { next[name] = next[name][:size] },
		func() error { return os.Truncate(w.path(name), int64(size)) })
}

func (w *worker) remove(name string) error {
	return w.apply(change{text: "remove " + name},
		func(next files) { delete(next, name) },
		func() error { return os.Remove(w.path(name)) })
}

func (w *worker) rename(from, to string) error {
	err := w.apply(change{text: "rename " + from + " to " + to},
		func(next files) { next[to] = next[from]; delete(next, from) },
		func() error { return os.Rename(w.path(from), w.path(to)) })
	if err != nil {
		return err
	}
	return w.maybeFsyncDirectory()
}

// resume requires a state that the directory passed through, no older than
// change number oldest, and goes on from it.
func (w *worker) resume(oldest int64) error {
	entries, err := os.ReadDir(w.dir)
	if err != nil {
		return err
	}
	found := files{}
	for _, e := range entries {
		if found[e.Name()], err = os.ReadFile(w.path(e.Name())); err != nil {
			return err
		}
	}
	if !w.passedThrough(found, int(oldest)) {
		return w.explain(found, int(oldest))
	}
	w.history, w.flushed = []change{{text: "recover", after: found}}, 0
	w.closed.Store(0)
	return nil
}

func (w *worker) passedThrough(found files, oldest int) bool {
	for i := len(w.history) - 1; i >= oldest; i-- {
		c := w.history[i]
		if maps.EqualFunc(found, c.after, bytes.Equal) || i > oldest && c.cutShortGives(w.history[i-1].after, found) {
			return true
		}
	}
	return false
}

func (c change) cutShortGives(before, found files) bool {
	got := found[c.name]
	if c.name == "" || len(got) < c.offset {
		return false
	}
	written := 0
	for written < min(len(c.data), len(got)-c.offset) && got[c.offset+written] == c.data[written] {
		written++
	}
	partly := maps.Clone(before)
	partly[c.name] = overwritten(before[c.name], c.offset, c.data[:written])
	return maps.EqualFunc(found, partly, bytes.Equal)
}

func (w *worker) explain(found files, oldest int) error {
	text := fmt.Sprintf("%s is in no state from change %d on; change %d was the last answered", w.dir, oldest, w.closed.Load())
	for i := max(0, oldest-3); i < len(w.history); i++ {
		var differing []string
		for name, content := range w.history[i].after {
			if got, ok := found[name]; !ok || !bytes.Equal(got, content) {
				differing = append(differing, fmt.Sprintf("%s (%d bytes, found %d)", name, len(content), len(got)))
			}
		}
		text += fmt.Sprintf("\n%d: %s: leaves %d files, found %d; differing: %v", i, w.history[i].text, len(w.history[i].after), len(found), differing)
	}
	return errors.New(text)
}
