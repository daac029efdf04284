package fusefs

import (
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/need"
)

func TestMountsAreNosuidAndNodevUnlessAsked(t *testing.T) {
	for list, want := range map[string]uintptr{
		"": unix.MS_NOSUID | unix.MS_NODEV,
		"defaults,noatime,nofail,_netdev,x-systemd.requires=a.service": unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME,
		"allow_dev":       unix.MS_NOSUID,
		"suid,ro":         unix.MS_NODEV | unix.MS_RDONLY,
		"ro,dev,rw,suid":  0,
		"dev,nodev,nodev": unix.MS_NOSUID | unix.MS_NODEV,
	} {
		var opt MountOptions
		for option := range strings.SplitSeq(list, ",") {
			if err := opt.Set(option); err != nil {
				t.Fatal(err)
			}
		}
		if got := opt.flags(); got != want {
			t.Errorf("-o %s gives flags %#x, want %#x", list, got, want)
		}
	}
	for _, option := range []string{"r0", "ro=1", "fd=3", "user_id=0", "allow_other=0", "remount"} {
		if new(MountOptions).Set(option) == nil {
			t.Errorf("-o %s was accepted", option)
		}
	}
}

func TestMountTableFindsTheMountOnTop(t *testing.T) {
	table := parseMountTable(`1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
2 1 0:40 / /mnt/a\040-\040b rw - fuse.qssfs /srv/x,y\134z rw
3 2 0:41 / /mnt/a\040-\040b/tmp rw - tmpfs  rw
4 1 0:42 / /mnt/c rw - fuse.qssfs /srv/c rw
5 4 0:43 / /mnt/c rw - tmpfs none rw
`)
	for path, want := range map[string]string{
		"/mnt/a - b": "0:40", "/mnt/a - b/f": "0:40", "/mnt/a - bc": "8:1", "/mnt/a - b/tmp/f": "0:41", "/mnt/c": "0:43",
	} {
		if got := table.Holding(path).Device; got != want {
			t.Errorf("%s is on %s, want %s", path, got, want)
		}
	}
	if _, ok := table.At("/mnt/c"); ok {
		t.Error("a covered mount was found")
	}
	if got := table.Of(`/srv/x,y\z`); len(got) != 1 || got[0].Dir != "/mnt/a - b" {
		t.Errorf("the store's mounts are %v", got)
	}
}

func TestMountWithoutADaemonIsDead(t *testing.T) {
	if err := CanAttach(); err != nil {
		need.Missing(t, "FUSE: "+err.Error())
	}
	const source = `/srv/a b,ro\c`
	dir := t.TempDir()
	dev, err := Attach(source, dir, MountOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := Detach(dir, true); err != nil {
			t.Error(err)
		}
	}()
	if !Attached(dev) {
		t.Error("a new mount is not attached")
	}
	if err := unix.Close(dev); err != nil {
		t.Fatal(err)
	}
	table, err := ReadMountTable()
	if err != nil {
		t.Fatal(err)
	}
	if m, ok := table.At(dir); !ok || m.Source != source || !m.Dead() {
		t.Errorf("found %+v, want a dead mount of %s", m, source)
	}
}
