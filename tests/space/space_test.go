// Package space_test measures what a store takes on disk, and its daemon in memory.
package space_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

const mib = 1 << 20

var full = flag.Bool("full", false, "use all of GOROOT, a file of 1 GiB and a stream of 20 GiB")

func either[T any](small, large T) T {
	if *full {
		return large
	}
	return small
}

// growth is what a script adds to the store.
func growth(m *rig.Mount, script string, args ...string) int64 {
	before := m.Used()
	m.Sh(script, args...)
	return m.Used() - before
}

func requireUnder(t *testing.T, what string, got, limit int64) {
	t.Helper()
	t.Logf("%s: %d bytes; the limit is %d", what, got, limit)
	if got >= limit {
		t.Fail()
	}
}

func goTree(t *testing.T, m *rig.Mount) (path string, size int64) {
	path = m.Sh(`realpath "$(cd /; go env GOROOT)/$1"`, either("src/crypto", "."))
	_, err := fmt.Sscan(m.Sh(`du -sb "$1"`, path), &size)
	rig.Must(t, err)
	return path, size
}

func TestSecondCopyOfATreeIsNearlyFree(t *testing.T) {
	m := rig.New(t)
	tree, size := goTree(t, m)
	first := growth(m, `cp -a "$1" first`, tree)
	requireUnder(t, "the first copy", first, size*2/3)
	requireUnder(t, "the second copy", growth(m, `cp -a "$1" second`, tree), size*3/100)
	m.Sh(`diff -r "$1" first; diff -r "$1" second`, tree)
}

func TestArchivesShareWithEachOtherAndWithLooseFiles(t *testing.T) {
	need.Program(t, "tar")
	m, src := rig.New(t), rig.Scratch(t)
	for i := range 400 {
		src.WriteRandom(fmt.Sprint("tree/", i), 1+i*i)
	}
	const archive = `tar -C "$1" --sort=name --mtime=@"$2" -cf - tree`
	first := growth(m, archive+" >1.tar", src.Dir, "1000")
	requireUnder(t, "an archive with new times", growth(m, archive+" >2.tar", src.Dir, "2000"), first/10)
	requireUnder(t, "the loose files", growth(m, `cp -a "$1/tree" .`, src.Dir), first/10)
	m.Sh(archive+` | cmp - 2.tar; diff -r "$1/tree" tree`, src.Dir, "2000")
}

func TestInsertedByteShiftsNothing(t *testing.T) {
	m, src := rig.New(t), rig.Scratch(t)
	size := int64(len(src.WriteRandom("f", either(128*mib, 1024*mib))))
	requireUnder(t, "random data", growth(m, `cp "$1" first`, src.Path("f")), size+size/200)
	requireUnder(t, "the same after one byte", growth(m, `(printf x; cat "$1") >second`, src.Path("f")), size/100)
	m.Sh(`cmp "$1" first; cmp -i 0:1 "$1" second`, src.Path("f"))
}

func TestSpaceComesBackWithTheLastCopy(t *testing.T) {
	m := rig.New(t)
	empty := m.Used()
	want := m.WriteRandom("one", 24*mib)
	m.Write("two", want)
	m.Sh("cp two three; rm one two")
	m.Run("gc", m.Dir)
	m.Remount()
	m.RequireContent("three", want)
	m.Sh("rm three")
	m.Run("gc", m.Dir)
	requireUnder(t, "left behind", m.Used()-empty, mib)
}

func TestCopyInsideTheMountReadsNoData(t *testing.T) {
	m := rig.New(t)
	want := m.WriteRandom("original", 64*mib)
	before := m.Used()
	from, err := os.Open(m.Path("original"))
	rig.Must(t, err)
	to, err := os.Create(m.Path("copy"))
	rig.Must(t, err)
	start := bytesRead(t, m)
	_, err = unix.CopyFileRange(int(from.Fd()), nil, int(to.Fd()), nil, len(want), 0)
	rig.Must(t, err)
	rig.Must(t, from.Close())
	rig.Must(t, to.Close())
	requireUnder(t, "read by the daemon", bytesRead(t, m)-start, mib)
	requireUnder(t, "the copy", m.Used()-before, mib/4)
	m.RequireContent("copy", want)
}

func bytesRead(t *testing.T, m *rig.Mount) (n int64) {
	t.Helper()
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", m.Process().Pid))
	rig.Must(t, err)
	_, err = fmt.Sscan(strings.TrimPrefix(string(counts), "rchar:"), &n)
	rig.Must(t, err)
	return n
}

func TestStreamingKeepsMemoryBounded(t *testing.T) {
	m := rig.New(t, rig.Options{Long: *full})
	requireUnder(t, "idle", m.AnonymousMemory(), 64*mib)
	want, got := make([]byte, mib), make([]byte, mib)
	stream := func(what string, flags int, move func(*os.File) error) {
		f, err := os.OpenFile(m.Path("stream"), flags, 0o644)
		rig.Must(t, err)
		defer func() { rig.Must(t, f.Close()) }()
		source, peak := rand.NewChaCha8([32]byte{}), int64(0)
		for range either(768, 20<<10) {
			_, _ = source.Read(want) // never fails
			rig.Must(t, move(f))
			peak = max(peak, m.AnonymousMemory())
		}
		requireUnder(t, what, peak, 256*mib)
	}
	stream("writing", os.O_WRONLY|os.O_CREATE, func(f *os.File) error {
		_, err := f.Write(want)
		return err
	})
	m.Remount()
	stream("reading", os.O_RDONLY, func(f *os.File) error {
		_, err := io.ReadFull(f, got)
		rig.RequireBytes(t, "the stream", got, want)
		return err
	})
}

func TestHundredsOfWritersKeepMemoryBounded(t *testing.T) {
	m := rig.New(t)
	var writers errgroup.Group
	for i := range 400 {
		f, err := os.Create(m.Path(fmt.Sprint(i)))
		rig.Must(t, err)
		writers.Go(func() error {
			source := io.LimitReader(rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}), int64(either(2, 8))*mib)
			_, err := io.CopyBuffer(struct{ io.Writer }{f}, source, make([]byte, 4<<10<<(i%9)))
			return errors.Join(err, f.Close())
		})
	}
	ended, peak := make(chan error), int64(0)
	go func() { ended <- writers.Wait() }()
	for {
		select {
		case err := <-ended:
			rig.Must(t, err)
			requireUnder(t, "400 writers", peak, 256*mib)
			return
		case <-time.After(10 * time.Millisecond):
			peak = max(peak, m.AnonymousMemory())
		}
	}
}
