package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/qssfs/qssfs/config"
)

// rig is a store on the host's disk, worked by paths.
type rig struct {
	*Store
	t    testing.TB
	path string
	opt  Options
	// damaged says that the test has damaged the store, so closing does not check it.
	damaged bool
}

// newRig makes a store that never flushes, which only a power cut could tell.
func newRig(t testing.TB, adjust ...func(*Options)) *rig {
	t.Helper()
	r := &rig{t: t, path: filepath.Join(t.TempDir(), "store"), opt: Options{Config: config.Default().Store, Create: true}}
	r.opt.Config.Durability = config.Buffer
	if *onServers {
		remote(t)(&r.opt)
	}
	for _, a := range adjust {
		a(&r.opt)
	}
	r.open()
	t.Cleanup(r.close)
	return r
}

func manual(o *Options) { o.manual = true }

// atBothWidths runs a test on a store of each hash width, and on a remote one.
func atBothWidths(t *testing.T, test func(*testing.T, *rig), adjust ...func(*Options)) {
	for _, width := range []int{16, 32} {
		t.Run(fmt.Sprint("width", width), func(t *testing.T) {
			test(t, newRig(t, append(adjust, func(o *Options) { o.Config.Hash.Width = width })...))
		})
	}
	t.Run("remote", func(t *testing.T) { test(t, newRig(t, append(adjust, remote(t))...)) })
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) open() {
	r.t.Helper()
	s, err := Open(r.path, r.opt)
	r.must(err)
	r.Store = s
}

func (r *rig) close() {
	r.t.Helper()
	if s := r.Store; s != nil {
		r.Store = nil
		var report CheckReport
		var err error
		if !r.damaged && !r.t.Failed() {
			report, err = s.Check(context.Background(), nil)
		}
		r.must(errors.Join(err, s.Close()))
		if !report.Clean() {
			r.t.Fatalf("the store is damaged: %q", report.Problems)
		}
	}
}

func (r *rig) reopen() {
	r.t.Helper()
	r.close()
	r.open()
}

// kill drops the store as the death of its process would.
func (r *rig) kill() {
	r.t.Helper()
	s := r.Store
	r.Store = nil
	s.stop()
	s.background.Wait()
	r.must(s.release())
}

func (r *rig) stat(name string) Attr {
	r.t.Helper()
	attr, err := r.Resolve(name)
	r.must(err)
	return attr
}

func (r *rig) parent(name string) (Ino, string) {
	r.t.Helper()
	return r.stat(path.Dir(name)).Ino, path.Base(name)
}

func (r *rig) mkdir(name string) Ino {
	r.t.Helper()
	dir, base := r.parent(name)
	attr, err := r.Create(dir, base, NewNode{Mode: syscall.S_IFDIR | 0o755})
	r.must(err)
	r.Forget(attr.Ino, 1)
	return attr.Ino
}

func (r *rig) createFile(name string) *Handle {
	r.t.Helper()
	dir, base := r.parent(name)
	attr, err := r.Create(dir, base, NewNode{Mode: syscall.S_IFREG | 0o644})
	r.must(err)
	defer r.Forget(attr.Ino, 1)
	return r.OpenCreated(attr.Ino)
}

func (r *rig) write(name string, data []byte) {
	r.t.Helper()
	h := r.createFile(name)
	r.must(errors.Join(h.Write(data, 0), h.Flush(), h.Close()))
}

func (r *rig) remove(name string) {
	r.t.Helper()
	r.must(r.Unlink(r.parent(name)))
}

func (r *rig) read(name string) ([]byte, error) {
	attr, err := r.Resolve(name)
	if err != nil {
		return nil, err
	}
	h, err := r.OpenFile(attr.Ino)
	if err != nil {
		return nil, err
	}
	data := make([]byte, attr.Size)
	_, err = io.ReadFull(io.NewSectionReader(h, 0, int64(attr.Size)), data)
	return data, errors.Join(err, h.Close())
}

func (r *rig) requireContent(name string, want []byte) {
	r.t.Helper()
	got, err := r.read(name)
	r.must(err)
	if !bytes.Equal(got, want) {
		r.t.Fatalf("%s has %d bytes that are not the %d written", name, len(got), len(want))
	}
}

func (r *rig) stats() Stats {
	r.t.Helper()
	stats, err := r.Stats()
	r.must(err)
	return stats
}

// random returns bytes that do not compress.
func random(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// text returns bytes that compress, and have no block in common with others.
func text(seed byte, n int) []byte {
	data := random(seed, n)
	for i, b := range data {
		data[i] = "etaoin s"[b%8]
	}
	return data
}
