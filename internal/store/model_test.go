package store

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

var modelSteps = flag.Int("model-steps", 1500, "operations for each seed of the model test")

// model does each operation on a store and on a directory of the host.
type model struct {
	*rig
	rng   *rand.Rand
	host  string
	files []modelFile
}

type modelFile struct {
	h    *Handle
	host *os.File
	next int64 // where the last write ended
}

func TestEngineBehavesAsTheHostDoes(t *testing.T) {
	var seed uint64
	atBothWidths(t, func(t *testing.T, r *rig) {
		seed++
		runModel(r, seed, t.TempDir())
	})
}

func runModel(r *rig, seed uint64, host string) {
	m := &model{rig: r, rng: rand.New(rand.NewPCG(seed, 0)), host: host}
	defer m.closeFiles()
	for step := range *modelSteps {
		switch n := m.rng.IntN(300); {
		case n == 0:
			m.closeFiles()
			m.reopen()
			m.compareTree(".")
		case n == 1:
			m.closeFiles()
			m.kill()
			m.open()
			m.compareTree(".")
		case n < 5:
			m.must(m.checkpoint())
		case n < 110 || len(m.files) == 0:
			m.agree(step, m.nameOp)
		default:
			m.agree(step, m.contentOp)
		}
	}
	m.compareTree(".")
}

func (m *model) agree(step int, op func() (what string, ours, hosts error)) {
	what, ours, hosts := op()
	var want syscall.Errno
	errors.As(hosts, &want)
	if Errno(ours) != want {
		m.t.Fatalf("step %d, %s: got %v, but the host gave %v", step, what, ours, hosts)
	}
}

func (m *model) closeFiles() {
	for _, f := range m.files {
		m.must(errors.Join(f.h.Close(), f.host.Close()))
	}
	m.files = nil
}

// name returns a path whose parent is a directory.
func (m *model) name() (name string, dir Ino, base, onHost string) {
	name, dir = ".", Root
	for {
		base = string(rune('a' + m.rng.IntN(4)))
		name = path.Join(name, base)
		attr, err := m.Resolve(name)
		if err != nil || !attr.IsDir() || m.rng.IntN(3) == 0 {
			return name, dir, base, filepath.Join(m.host, name)
		}
		dir = attr.Ino
	}
}

func (m *model) nameOp() (what string, ours, hosts error) {
	name, dir, base, onHost := m.name()
	name2, dir2, base2, onHost2 := m.name()
	forget := func(attr Attr, err error) error {
		if err == nil {
			m.Forget(attr.Ino, 1)
		}
		return err
	}
	attr, missing := m.Resolve(name)
	switch n := m.rng.IntN(10); {
	case n == 0:
		return "mkdir " + name, forget(m.Create(dir, base, NewNode{Mode: syscall.S_IFDIR | 0o755})), unix.Mkdir(onHost, 0o755)
	case n == 1:
		return "rmdir " + name, m.Rmdir(dir, base), unix.Rmdir(onHost)
	case n == 2:
		return "unlink " + name, m.Unlink(dir, base), unix.Unlink(onHost)
	case n == 3 && missing == nil:
		return "link " + name + " " + name2, forget(m.Link(attr.Ino, dir2, base2)), unix.Link(onHost, onHost2)
	case n < 6:
		flags := []uint32{0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE}[m.rng.IntN(3)]
		ours, hosts = m.Rename(dir, base, dir2, base2, flags), unix.Renameat2(unix.AT_FDCWD, onHost, unix.AT_FDCWD, onHost2, uint(flags))
		if errors.Is(hosts, unix.ENOTEMPTY) && Errno(ours) == unix.EISDIR {
			ours = hosts // a file onto its own ancestor: the kernel answers before a filesystem is asked
		}
		return fmt.Sprint("rename ", name, " ", name2, " ", flags), ours, hosts
	}
	var f modelFile
	if missing != nil {
		f.h = m.createFile(name)
	} else {
		f.h, ours = m.OpenForWriting(attr.Ino)
	}
	if f.host, hosts = os.OpenFile(onHost, os.O_RDWR|os.O_CREATE, 0o644); ours == nil && hosts == nil {
		if m.files = append(m.files, f); len(m.files) > 3 {
			m.must(errors.Join(m.files[0].h.Close(), m.files[0].host.Close()))
			m.files = m.files[1:]
		}
	}
	return "open " + name, ours, hosts
}

// size is as likely to be a few bytes as a few hundred KiB.
func (m *model) size() int64 { return 1 + m.rng.Int64N(1<<m.rng.IntN(20)) }

func (m *model) content() []byte {
	n, seed := int(m.size()), byte(m.rng.IntN(8))
	return [][]byte{random(seed, n), text(seed, n), make([]byte, n)}[m.rng.IntN(3)]
}

func (m *model) contentOp() (what string, ours, hosts error) {
	f := &m.files[m.rng.IntN(len(m.files))]
	info, err := f.host.Stat()
	m.must(err)
	at, length := m.rng.Int64N(info.Size()+m.size()), m.size()
	write := func(data []byte, at int64) error {
		_, err := f.host.WriteAt(data, at)
		m.must(err)
		f.next = at + int64(len(data))
		return f.h.Write(data, uint64(at))
	}
	switch m.rng.IntN(14) {
	case 0, 1, 2, 3:
		return "write on", write(m.content(), f.next), nil
	case 4, 5:
		return "write", write(m.content(), at), nil
	case 6: // enough small writes to make the tree grow
		for i := m.rng.IntN(400); i > 0 && ours == nil; i-- {
			ours = write(text(byte(i), 1+m.rng.IntN(40)), m.rng.Int64N(info.Size()+50))
		}
		return "scatter", ours, nil
	case 7:
		size := uint64(m.rng.Int64N(1 + at>>m.rng.IntN(12)))
		_, ours = m.SetAttr(f.h.ino, AttrChange{Size: &size})
		return "truncate", ours, f.host.Truncate(int64(size))
	case 8:
		ours = m.Allocate(f.h.ino, uint64(at), uint64(length), Allocation{Zero: true, KeepSize: true})
		return "punch", ours, unix.Fallocate(int(f.host.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, length)
	case 9:
		src := m.files[m.rng.IntN(len(m.files))]
		from, data := m.size()-1, make([]byte, length)
		n, _ := src.host.ReadAt(data, from)
		_, hosts = f.host.WriteAt(data[:n], at)
		copied, ours := src.h.CopyRange(uint64(from), f.h, uint64(at), uint64(length))
		if ours == nil && copied != uint64(n) {
			m.t.Fatalf("copied %d bytes, not %d", copied, n)
		}
		return "copy", ours, hosts
	case 10:
		return "flush", f.h.Flush(), nil
	case 11:
		if attr, err := m.Stat(f.h.ino); err != nil || attr.Size != uint64(info.Size()) {
			m.t.Fatalf("size %d (%v), not %d", attr.Size, err, info.Size())
		}
		return "stat", nil, nil
	}
	got, want := bytes.Repeat([]byte{0xff}, int(length)), make([]byte, length)
	n, ours := f.h.ReadAt(got, at)
	wanted, _ := f.host.ReadAt(want, at)
	if errors.Is(ours, io.EOF) == (n < len(got)) && bytes.Equal(got[:n], want[:wanted]) {
		return "read", nil, nil
	}
	return "read", fmt.Errorf("wrong bytes at %d (%d for %d): %w", at, n, wanted, ours), nil
}

func (m *model) compareTree(dir string) {
	entries, err := os.ReadDir(filepath.Join(m.host, dir))
	m.must(err)
	var want []string
	for _, e := range entries {
		name := path.Join(dir, e.Name())
		if want = append(want, e.Name()); e.IsDir() {
			m.compareTree(name)
			continue
		}
		data, err := os.ReadFile(filepath.Join(m.host, name))
		m.must(err)
		m.requireContent(name, data)
		var st unix.Stat_t
		if m.must(unix.Stat(filepath.Join(m.host, name), &st)); m.stat(name).Nlink != uint64(st.Nlink) { //nolint:unconvert // 32 bits on arm64
			m.t.Fatalf("%s has %d links, not %d", name, m.stat(name).Nlink, st.Nlink)
		}
	}
	got := m.names(dir)
	if slices.Sort(got); !slices.Equal(got, want) {
		m.t.Fatalf("%s holds %q, not %q", dir, got, want)
	}
}

func (r *rig) names(dir string) (names []string) {
	r.t.Helper()
	r.must(r.List(r.stat(dir).Ino, Listing{Before: endOfListing, Limit: 1 << 20}, func(e DirEntry, _ *Attr) bool {
		names = append(names, e.Name)
		return true
	}))
	return names
}
