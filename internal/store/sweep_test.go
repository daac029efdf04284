package store

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/disk/disktest"
	"github.com/qssfs/qssfs/meta"
	"github.com/qssfs/qssfs/meta/metatest"
)

var (
	sweepSeeds = flag.Int("sweep-seeds", 1, "power cuts to try at each disk call")
	sweepAgain = flag.Int("sweep-again", 41, "sweep the recovery of one in this many crashes")
)

// machine is a disk and a metadata backend in memory.
type machine struct {
	disk    *disktest.Disk
	backend *metatest.Memory
}

func newMachine() machine { return machine{disktest.New(), &metatest.Memory{Step: 16}} }

func (m machine) kill() machine { return machine{m.disk.Kill(), m.backend.Clone()} }

func (m machine) powerCut(rng *rand.Rand) machine {
	return machine{m.disk.PowerCut(rng), m.backend.Clone()}
}

// onEachCall runs hook, one at a time, before each call to the disk and each step of
// a commit to the backend.
func (m machine) onEachCall(hook func(op disktest.Op) error) {
	var mu sync.Mutex
	serial := func(op disktest.Op, _ string) error {
		mu.Lock()
		defer mu.Unlock()
		return hook(op)
	}
	m.disk.SetHook(serial)
	m.backend.Hook = func() error { return serial(disktest.OpWrite, "") }
}

func (m machine) open() (*Store, error) {
	with := configured
	with.metadata = func(*Store, bool) (meta.Backend, error) { return m.backend, nil }
	return openOn(m.disk.Root(), with, Options{Config: config.Default().Store, Create: true, manual: true})
}

// state is each file's checksum and size, by name.
type state map[string][2]uint32

func summary(data []byte) [2]uint32 { return [2]uint32{crc32.ChecksumIEEE(data), uint32(len(data))} }

// history is the states that a workload has passed through.
type history struct {
	mu              sync.Mutex
	states          []state // the last may be still to come
	closed, durable int     // the last that must survive a kill, and a power cut
	files           map[string][]byte
}

// step runs an operation that, if it succeeds, does to the store what change does to the files.
func (h *history) step(change func(map[string][]byte), op func() error) {
	files := maps.Clone(h.files)
	change(files)
	next := state{}
	for name, data := range files {
		next[name] = summary(data)
	}
	h.mu.Lock()
	h.states = append(h.states, next)
	h.mu.Unlock()
	err := op()
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil {
		h.states = h.states[:len(h.states)-1]
	} else {
		h.files, h.closed = files, len(h.states)-1
	}
}

func (h *history) flush(op func() error) {
	if op() == nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.durable = h.closed
	}
}

// allowed returns the states that a crash now may leave.
func (h *history) allowed(powerCut bool) []state {
	h.mu.Lock()
	defer h.mu.Unlock()
	if powerCut {
		return slices.Clone(h.states[h.durable:])
	}
	return slices.Clone(h.states[h.closed:])
}

// workload does a bit of everything. It goes on after errors, as users do.
type workload struct {
	*history
	s *Store
}

func (w workload) handle(name string, use func(*Handle) error) error {
	attr, err := w.s.Resolve(name)
	if err != nil {
		return err
	}
	h, err := w.s.OpenForWriting(attr.Ino)
	if err != nil {
		return err
	}
	return errors.Join(use(h), h.Close())
}

func (w workload) write(name string, at int, data []byte) {
	if _, exists := w.files[name]; !exists {
		w.step(func(f map[string][]byte) { f[name] = nil }, func() error {
			attr, err := w.s.Create(Root, name, NewNode{Mode: syscall.S_IFREG | 0o644})
			w.s.Forget(attr.Ino, 1)
			return err
		})
	}
	w.step(func(f map[string][]byte) {
		f[name] = append(slices.Clone(f[name]), make([]byte, max(at+len(data)-len(f[name]), 0))...)
		copy(f[name][at:], data)
	}, func() error { return w.handle(name, func(h *Handle) error { return h.Write(data, uint64(at)) }) })
}

func (w workload) remove(name string) {
	w.step(func(f map[string][]byte) { delete(f, name) }, func() error { return w.s.Unlink(Root, name) })
}

func (w workload) rename(from, to string) {
	w.step(func(f map[string][]byte) { f[to] = f[from]; delete(f, from) }, func() error { return w.s.Rename(Root, from, Root, to, 0) })
}

func (w workload) truncate(name string, size uint64) {
	w.step(func(f map[string][]byte) { f[name] = append(slices.Clone(f[name]), make([]byte, size)...)[:size] }, func() error {
		attr, err := w.s.Resolve(name)
		if err == nil {
			_, err = w.s.SetAttr(attr.Ino, AttrChange{Size: &size})
		}
		return err
	})
}

func (w workload) collect() {
	w.flush(func() error {
		_, err := w.s.Collect(context.Background(), nil)
		return err
	})
}

var sweepData = sync.OnceValue(func() [][]byte {
	return [][]byte{random(1, 400<<10), text(2, 700<<10), text(3, 5000), random(4, 40<<10), text(5, 30<<10)}
})

func (h *history) run(m machine) {
	s, err := m.open()
	if err != nil {
		return
	}
	w, data := workload{h, s}, sweepData()
	w.write("inline", 0, []byte("small enough for its record"))
	w.write("riding", 0, data[2])
	w.flush(s.Sync)
	w.write("raw", 0, data[0])
	w.write("packed", 0, data[1])
	w.write("twin", 0, data[0])
	w.flush(s.Sync)
	w.write("packed", 300<<10, data[2][:4096])
	w.flush(s.checkpoint)
	w.write("new", 0, data[3])
	w.rename("new", "riding")
	w.write("inline", 9000, data[4])
	w.remove("raw")
	w.remove("twin")
	w.truncate("packed", 200<<10)
	w.collect()
	w.write("revived", 0, data[0][:300<<10])
	w.flush(s.Sync)
	w.remove("inline")
	w.collect()
	w.write("last", 0, data[4])
	w.flush(s.Close)
}

// requireRecovery opens a crashed machine, which must be in an allowed state and sound.
func requireRecovery(t *testing.T, what string, m machine, allowed []state) {
	t.Helper()
	s, err := m.open()
	if err != nil {
		t.Fatalf("%s: the store does not open: %v", what, err)
	}
	r, got := &rig{Store: s, t: t}, state{}
	for _, name := range r.names(".") {
		data, err := r.read(name)
		if err != nil {
			t.Fatalf("%s: %s: %v", what, name, err)
		}
		got[name] = summary(data)
	}
	if !slices.ContainsFunc(allowed, func(want state) bool { return maps.Equal(got, want) }) {
		t.Fatalf("%s: recovered to %v, which is none of %v", what, got, allowed)
	}
	r.close()
}

func newHistory() *history { return &history{states: []state{{}}, files: map[string][]byte{}} }

type crash struct {
	what    string
	machine machine
	allowed []state
	// further is what a later power cut may leave: a kill makes nothing durable.
	further []state
}

// changes reports whether a crash after a call can differ from one before it.
func changes(op disktest.Op) bool {
	return !slices.Contains([]disktest.Op{
		disktest.OpRead, disktest.OpStat, disktest.OpList, disktest.OpSpace, disktest.OpSub, disktest.OpReopen, disktest.OpClose,
	}, op)
}

// crashes runs work, and returns what a kill and a power cut leave at each call.
func crashes(m machine, rng *rand.Rand, allowed func(powerCut bool) []state, work func()) (all []crash) {
	calls := 0
	m.onEachCall(func(op disktest.Op) error {
		if calls++; changes(op) {
			what := fmt.Sprint(" before call ", calls, " (", op, ")")
			all = append(all, crash{"kill" + what, m.kill(), allowed(false), allowed(true)})
			for range *sweepSeeds {
				all = append(all, crash{"power cut" + what, m.powerCut(rng), allowed(true), allowed(true)})
			}
		}
		return nil
	})
	work()
	return all
}

func TestCrashAtEachDiskCallLosesNothingAcknowledged(t *testing.T) {
	m, h, rng := newMachine(), newHistory(), rand.New(rand.NewPCG(1, 2))
	all := crashes(m, rng, h.allowed, func() { h.run(m) })
	if len(h.files) != 4 || h.durable != len(h.states)-1 {
		t.Fatalf("the workload failed with no fault, leaving %v", slices.Collect(maps.Keys(h.files)))
	}
	for i, c := range all {
		if i%*sweepAgain != *sweepAgain-1 {
			requireRecovery(t, c.what, c.machine, c.allowed)
			continue
		}
		// Now and then, crash again at each call of the recovery.
		for _, again := range crashes(c.machine, rng, func(cut bool) []state {
			if cut {
				return c.further
			}
			return c.allowed
		}, func() {
			if s, err := c.machine.open(); err == nil {
				_ = s.release()
			}
		}) {
			requireRecovery(t, c.what+", then "+again.what, again.machine, again.allowed)
		}
	}
	t.Logf("%d crashes", len(all))
}

func TestFailureOfEachDiskCallLosesNothingAcknowledged(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	var ops []disktest.Op
	m := newMachine()
	m.onEachCall(func(op disktest.Op) error {
		ops = append(ops, op)
		return nil
	})
	newHistory().run(m)
	for n, op := range ops {
		errnos := []syscall.Errno{syscall.EIO}
		if changes(op) {
			errnos = append(errnos, syscall.ENOSPC)
		}
		for _, errno := range errnos {
			m, h, calls := newMachine(), newHistory(), 0
			m.onEachCall(func(disktest.Op) error {
				if calls++; calls == n+1 {
					return errno
				}
				return nil
			})
			h.run(m)
			what := fmt.Sprint(errno, " at call ", n+1, " (", op, ")")
			requireRecovery(t, what+", then a power cut", m.powerCut(rng), h.allowed(true))
			requireRecovery(t, what+", then a kill", m.kill(), h.allowed(false))
		}
	}
	t.Logf("%d calls", len(ops))
}
