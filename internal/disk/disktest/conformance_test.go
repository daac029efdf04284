package disktest

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/qssfs/qssfs/internal/disk"
)

func outcome(value any, err error) string {
	var errno syscall.Errno
	if errors.As(err, &errno) {
		return errno.Error()
	}
	return fmt.Sprint(value, err)
}

// transcript makes the calls that seed chooses, and says how each went.
func transcript(t *testing.T, root disk.Dir, seed uint64) (lines []string) {
	rng := rand.New(rand.NewPCG(seed, 0))
	sub, err := disk.MakeSub(root, "sub")
	must(t, err)
	f, err := root.Open("a", os.O_RDWR|os.O_CREATE|disk.Uncached)
	must(t, err)
	dir := func() disk.Dir { return []disk.Dir{root, sub}[rng.IntN(2)] }
	name := func() string { return string(rune('a' + rng.IntN(4))) }
	buffer := func() []byte { return make([]byte, 1+[]int{rng.IntN(9000), 4095, 300<<10 - 1}[rng.IntN(3)]) }
	offset := func() int64 { return []int64{0, 4096, rng.Int64N(20_000)}[rng.IntN(3)] }
	closed := func(c io.Closer, err error) (any, error) {
		if err != nil {
			return nil, err
		}
		return nil, c.Close()
	}
	calls := []func() (any, error){
		func() (any, error) { return nil, dir().Mkdir("d") },
		func() (any, error) { return closed(dir().Sub(name())) },
		func() (any, error) { return closed(dir().Reopen()) },
		func() (any, error) { return nil, dir().Rename(name(), name()) },
		func() (any, error) { return nil, dir().Link(dir(), name(), name()) },
		func() (any, error) { return nil, dir().Remove(name()) },
		func() (any, error) { names, err := dir().List(); slices.Sort(names); return names, err },
		func() (any, error) {
			info, err := dir().Stat(name())
			open, openErr := f.Stat()
			if info.Type != 0 {
				info.Size = 0
			}
			return fmt.Sprint(info.Type, info.Size, info.Identity == open.Identity), errors.Join(err, openErr)
		},
		func() (any, error) {
			flags := []int{os.O_RDONLY, os.O_WRONLY, os.O_RDWR | os.O_CREATE, os.O_RDWR | os.O_CREATE | os.O_EXCL, os.O_RDWR | os.O_TRUNC}
			next, err := dir().Open(name(), flags[rng.IntN(len(flags))]|disk.Uncached)
			if err != nil {
				return nil, err
			}
			if info, err := next.Stat(); err != nil || info.Type != 0 {
				return closed(next, err)
			}
			f, next = next, f
			return closed(next, nil)
		},
		func() (any, error) {
			p := buffer()
			_, _ = rand.NewChaCha8([32]byte{byte(rng.Int())}).Read(p) // it cannot fail
			return f.WriteAt(p, offset())
		},
		func() (any, error) {
			p := buffer()
			n, err := f.ReadAt(p, offset())
			return fmt.Sprint(n, crc32.ChecksumIEEE(p[:n])), err
		},
		func() (any, error) { return nil, f.Truncate(offset()) },
		func() (any, error) { return nil, f.Allocate(offset()) },
		func() (any, error) { return nil, errors.Join(f.Sync(), dir().Sync()) },
	}
	for range 300 {
		call := rng.IntN(len(calls))
		lines = append(lines, fmt.Sprintf("call %d: %s", call, outcome(calls[call]())))
	}
	must(t, errors.Join(f.Close(), sub.Close(), root.Close()))
	return lines
}

func TestAnswersAsTheHostDoes(t *testing.T) {
	for seed := range uint64(20) {
		host, err := disk.Open(t.TempDir(), disk.NoFlush)
		must(t, err)
		d := New()
		got, want := transcript(t, d.Root(), seed), transcript(t, host, seed)
		for i := range want {
			if got[i] != want[i] {
				t.Fatalf("seed %d, step %d: got %s, the host %s", seed, i, got[i], want[i])
			}
		}
		if d.Handles() != 0 || d.Used() != d.Kill().Used() {
			t.Fatalf("seed %d: %d handles; %d bytes used, but %d when recounted", seed, d.Handles(), d.Used(), d.Kill().Used())
		}
	}
}
