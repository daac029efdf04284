package disktest

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/qssfs/qssfs/internal/disk"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sectors makes a sector of each letter.
func sectors(letters string) (b []byte) {
	for _, letter := range letters {
		b = append(b, strings.Repeat(string(letter), sectorSize)...)
	}
	return b
}

// describe gives each file's name and the first byte of each of its sectors.
func describe(t *testing.T, d *Disk) (s string) {
	names, err := d.Root().List()
	must(t, err)
	for _, name := range names {
		data, err := disk.ReadFile(d.Root(), name)
		must(t, err)
		s += name + "="
		for sector := range slices.Chunk(data, sectorSize) {
			s += string(max(sector[0], '0'))
		}
		s += ";"
	}
	return s
}

func requireOutcomes(t *testing.T, d *Disk, want ...string) {
	t.Helper()
	seen := map[string]bool{}
	for seed := range uint64(1000) {
		cut := func() string { return describe(t, d.PowerCut(rand.New(rand.NewPCG(seed, 0)))) }
		first := cut()
		if seen[first] = true; cut() != first {
			t.Fatal("one seed gave two disks")
		}
	}
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("a power cut leaves %q, want %q", got, want)
	}
}

// withFile returns a disk that durably holds f, open.
func withFile(t *testing.T, letters string) (*Disk, disk.File) {
	d := New()
	must(t, disk.WriteFile(d.Root(), "f", sectors(letters)))
	f, err := d.Root().Open("f", os.O_RDWR)
	must(t, err)
	return d, f
}

func write(f disk.File, letters string, sector int64) error {
	_, err := f.WriteAt(sectors(letters), sector*sectorSize)
	return err
}

func TestUnflushedSectorsAndSizesAreLostSeparately(t *testing.T) {
	d, f := withFile(t, "a")
	must(t, write(f, "bc", 0))
	killed := d.Kill()
	must(t, errors.Join(f.Sync(), f.Truncate(0)))
	requireOutcomes(t, d, "f=bc;", "f=;")
	requireOutcomes(t, killed, "f=a;", "f=b;", "f=a0;", "f=b0;", "f=ac;", "f=bc;")
	killed.SyncAll()
	requireOutcomes(t, killed, "f=bc;")
}

func TestUnflushedNamesAreLostSeparatelyAndRenamesWhole(t *testing.T) {
	d, _ := withFile(t, "a")
	root := d.Root()
	must(t, errors.Join(disk.WriteFile(root, "x", sectors("b")), root.Rename("f", "g"), root.Remove("x")))
	requireOutcomes(t, d.Kill(), "f=a;x=b;", "g=a;x=b;", "f=a;", "g=a;")
	must(t, root.Sync())
	requireOutcomes(t, d, "g=a;")

	must(t, root.Rename("g", "h"))
	f, err := root.Open("g", os.O_RDWR|os.O_CREATE)
	must(t, errors.Join(err, write(f, "c", 0), f.Sync()))
	requireOutcomes(t, d, "g=a;", "h=a;", "g=c;h=a;")
}

func TestFailedSyncGivesUpForGood(t *testing.T) {
	d, f := withFile(t, "a")
	d.SetHook(FailAt(2, syscall.EIO))
	if err := errors.Join(write(f, "b", 0), f.Sync()); !errors.Is(err, syscall.EIO) {
		t.Fatalf("got %v", err)
	}
	must(t, f.Sync())
	d.SyncAll()
	if got := describe(t, d.Kill()); got != "f=b;" {
		t.Errorf("reads give %s", got)
	}
	requireOutcomes(t, d, "f=a;")
}

func TestFailedWriteIsPartialAndTheHookMayCopy(t *testing.T) {
	d, f := withFile(t, "aa")
	var seen string
	d.SetHook(func(op Op, path string) error {
		seen = fmt.Sprintf("%s %s %s", op, path, describe(t, d.Kill()))
		return syscall.ENOSPC
	})
	err := write(f, "bb", 0)
	if got := describe(t, d.Kill()); !errors.Is(err, syscall.ENOSPC) || got != "f=ba;" || seen != "write /f f=aa;" {
		t.Errorf("got %v and %s; the hook saw %s", err, got, seen)
	}
}

func TestRoomIsClaimedAheadAndFreedByTheLastClose(t *testing.T) {
	d, f := withFile(t, "")
	d.SetCapacity(2 * pageSize)
	must(t, errors.Join(f.Allocate(2*pageSize), d.Root().Remove("f")))
	if n, err := f.WriteAt(make([]byte, 3*pageSize), 0); n != 2*pageSize || !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("wrote %d, %v", n, err)
	}
	must(t, f.Close())
	if space, err := d.Root().Space(); err != nil || space != (disk.Space{Total: 2 * pageSize, Free: 2 * pageSize}) {
		t.Errorf("got %+v, %v", space, err)
	}
}
