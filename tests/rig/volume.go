package rig

import (
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/need"
)

// A Volume is a host filesystem of its own, on a loop device, that a test may
// fill or cut the power to. Its Tree is the mountpoint.
type Volume struct {
	Tree
	home Tree
}

// NewVolume makes and mounts an "ext4" or "xfs" filesystem; xfs takes 300 MiB or more.
func NewVolume(t testing.TB, kind string, size int64) *Volume {
	t.Helper()
	need.Root(t)
	need.Program(t, "mkfs."+kind)
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		need.Missing(t, "loop devices")
	}
	home := Scratch(t)
	v := &Volume{home.Sub("volume"), home}
	mkfs := map[string]string{"ext4": "mkfs.ext4 -q -m0 -b4096 -I256", "xfs": "mkfs.xfs -q"}[kind]
	home.Sh(`truncate -s "$1" image; $2 image`, strconv.FormatInt(size, 10), mkfs)
	v.mount()
	t.Cleanup(func() { Must(t, unix.Unmount(v.Dir, unix.MNT_DETACH)) }) // which frees the loop device
	return v
}

func (v *Volume) mount() {
	v.t.Helper()
	v.home.Sh("mount -o loop image volume")
}

// Remount unmounts and mounts the volume, which replays its journal after a cut.
func (v *Volume) Remount() {
	v.t.Helper()
	Must(v.t, unix.Unmount(v.Dir, 0))
	v.mount()
}

// CutPower stops the filesystem without flushing its data or its journal.
// Every call on it then fails, until Remount.
func (v *Volume) CutPower() {
	v.t.Helper()
	v.home.Sh(`"$1" -x -c shutdown volume`, need.Program(v.t, "xfs_io"))
}
