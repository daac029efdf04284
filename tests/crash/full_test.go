package crash_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

const mib = 1 << 20

func mountOnSmallDisk(t *testing.T, kind string) (*rig.Volume, *rig.Mount) {
	v := rig.NewVolume(t, kind, 512*mib)
	return v, rig.New(t, rig.Options{Store: v.Path("store")})
}

func piece(name string, i int) []byte { return rig.Random(fmt.Sprint(name, i), mib) }

// fill writes until ENOSPC and returns how much was accepted. Room is claimed
// before that, so the fsync and the close have to succeed.
func fill(t *testing.T, m *rig.Mount, name string) (accepted int) {
	t.Helper()
	f, err := os.Create(m.Path(name))
	if err == nil {
		defer func() { rig.Must(t, errors.Join(f.Sync(), f.Close())) }()
	}
	for i := 0; err == nil; i++ {
		var n int
		n, err = f.Write(piece(name, i))
		accepted += n
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("after %d bytes: got %v, want ENOSPC", accepted, err)
	}
	return accepted
}

func requireFilled(t *testing.T, m *rig.Mount, name string, size int) {
	t.Helper()
	f, err := os.Open(m.Path(name))
	if size == 0 && errors.Is(err, os.ErrNotExist) {
		return
	}
	rig.Must(t, err)
	defer func() { rig.Must(t, f.Close()) }()
	for i := 0; i <= size/mib; i++ {
		got, err := io.ReadAll(io.LimitReader(f, mib))
		rig.Must(t, err)
		rig.RequireBytes(t, fmt.Sprint(name, " at MiB ", i), got, piece(name, i)[:min(mib, size-i*mib)])
	}
}

// hog takes every free block of the volume, as another program would.
func hog(t *testing.T, v *rig.Volume) {
	t.Helper()
	f, err := os.OpenFile(v.Path("hog"), os.O_WRONLY|os.O_CREATE, 0o600)
	rig.Must(t, err)
	defer func() { rig.Must(t, f.Close()) }()
	for size := int64(64 * mib); size >= 4096; {
		end, err := f.Seek(0, io.SeekEnd)
		rig.Must(t, err)
		if err := unix.Fallocate(int(f.Fd()), 0, end, size); errors.Is(err, unix.ENOSPC) {
			size /= 4
		} else {
			rig.Must(t, err)
		}
	}
}

// requireWritingResumes waits for space to come back by itself.
func requireWritingResumes(t *testing.T, m *rig.Mount) {
	t.Helper()
	want := rig.Random("resumed", 8*mib)
	err := os.WriteFile(m.Path("resumed"), want, 0o644)
	for deadline := time.Now().Add(time.Minute); errors.Is(err, unix.ENOSPC) && time.Now().Before(deadline); {
		time.Sleep(200 * time.Millisecond)
		err = os.WriteFile(m.Path("resumed"), want, 0o644)
	}
	rig.Must(t, err)
	m.Remount()
	m.RequireContent("resumed", want)
}

func TestDiskFilledByUsLosesNothingAndRecovers(t *testing.T) {
	_, m := mountOnSmallDisk(t, "ext4")
	kept := m.WriteRandom("kept", mib)
	size := fill(t, m, "fill")
	if size < 200*mib {
		t.Errorf("a disk of 512 MiB took only %d MiB", size/mib)
	}
	m.Kill()
	m.Mount()
	m.Remount()
	requireFilled(t, m, "fill", size)
	rig.Must(t, os.Remove(m.Path("fill")))
	requireWritingResumes(t, m)
	m.RequireContent("kept", kept)
}

func TestDiskFilledByAnotherProgramLosesNothingAndRecovers(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs"} {
		for how, stop := range map[string]func(*rig.Mount){"running": nil, "unmounted": (*rig.Mount).Unmount, "killed": (*rig.Mount).Kill} {
			t.Run(kind+"/"+how, func(t *testing.T) {
				v, m := mountOnSmallDisk(t, kind)
				m.WriteRandom("large", 160*mib)
				kept := m.WriteRandom("kept", mib) // in a pack with blocks that will die
				hog(t, v)
				size := fill(t, m, "fill")
				for i := 0; i < 3 && stop != nil; i++ {
					hog(t, v)
					stop(m)
					hog(t, v)
					m.Mount()
				}
				m.RequireContent("kept", kept)
				requireFilled(t, m, "fill", size)
				rig.Must(t, os.Remove(m.Path("large")))
				requireWritingResumes(t, m)
				m.RequireContent("kept", kept)
			})
		}
	}
}

func TestDfFollowsTheDisk(t *testing.T) {
	v, m := mountOnSmallDisk(t, "ext4")
	space := func(dir string) (size, available int64) {
		var fs unix.Statfs_t
		rig.Must(t, unix.Statfs(dir, &fs))
		return int64(fs.Blocks) * fs.Frsize, int64(fs.Bavail) * fs.Frsize
	}
	size, before := space(m.Dir)
	if hostSize, hostAvailable := space(v.Dir); size > hostSize || size < hostSize/2 || before > hostAvailable {
		t.Errorf("df shows %d of %d free, on a disk with %d of %d", before, size, hostAvailable, hostSize)
	}
	m.WriteRandom("ours", 64*mib)
	v.WriteRandom("theirs", 32*mib)
	m.Sh("sync ours")
	if _, after := space(m.Dir); before-after < 80*mib || before-after > 160*mib {
		t.Errorf("96 MiB were written, and df lost %d", (before-after)/mib)
	}
	hog(t, v)
	if _, available := space(m.Dir); available != 0 {
		t.Errorf("df shows %d bytes free on a full disk", available)
	}
}
