package tests

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

// atPrompt runs a script in the mount's home directory, with qssfs on PATH and
// the background log in ./state.
func atPrompt(t *testing.T, m *rig.Mount, script string) string {
	t.Helper()
	const prelude = `PATH=$1:$PATH; export XDG_STATE_HOME=$2/state; cd "$2"` + "\n"
	return rig.Scratch(t).Sh(prelude+script, filepath.Dir(m.Binary), m.Home)
}

// requireRefusal demands a failure in one line that holds each of the words.
func requireRefusal(t *testing.T, r rig.Result, words ...string) {
	t.Helper()
	if r.Status == 0 || r.Stdout != "" || strings.Count(r.Stderr, "\n") != 1 || !strings.HasPrefix(r.Stderr, "qssfs: ") {
		t.Errorf("want a refusal in one line, got %+v", r)
	}
	for _, word := range words {
		if !strings.Contains(r.Stderr, word) {
			t.Errorf("%q does not say %q", r.Stderr, word)
		}
	}
}

const listEverything = `find . -printf '%p %s %m %T@ %C@\n' | sort`

func TestBadMountRequestChangesNothing(t *testing.T) {
	m := rig.New(t)
	m.Unmount()
	m.Env = []string{"XDG_STATE_HOME=" + m.Home + "/state"}
	atPrompt(t, m, `mkdir other; touch other/file; ln -s store link; ln -s gone dangling
		cp -a store damaged; printf XXXX | dd of=damaged/store_header.bin conv=notrunc status=none
		printf '[store]\ndurabilty = "fsync"' >key.toml; printf '[store]\ndurability = "often"' >value.toml`)
	before := atPrompt(t, m, listEverything)
	for args, why := range map[string]string{
		"other new":                     "not a QSST store",
		"other/file new":                "not a directory",
		"damaged new":                   "bad magic",
		"store/packs/new new":           "inside the store",
		"new new2 --config key.toml":    "durabilty",
		"new new2 -o config=key.toml":   "durabilty",
		"new n --config value.toml":     "often",
		"new new2 --cache-size 1":       "cache_size",
		"new new2 --s3-port 0":          "keys",
		"new new2 --resp-port 0":        "password",
		"new new2 -o readonly":          `"readonly"`,
		"new new2 -o ro":                "new",
		"new new/mnt":                   "inside the store",
		"store link/mnt":                "inside the store",
		"new/store new":                 "inside the mountpoint",
		"new mnt --log mnt/log":         "inside the mountpoint",
		"new other":                     "not empty",
		"new other/file":                "not a directory",
		"new dangling":                  "symlink",
		"new new2 --metrics-host=":      "metrics.host",
		"new new2 --log other/file/log": "the log",
		"new new2 --log other":          "is a directory",
		"new new2 --config=":            "names no file",
		"new new2 --no-create":          "qssfs init",
		"new":                           "usage",
	} {
		requireRefusal(t, m.Try(append([]string{"mount"}, strings.Fields(args)...)...), why)
		if after := atPrompt(t, m, listEverything); after != before {
			t.Fatalf("mount %s changed\n%s\nto\n%s", args, before, after)
		}
	}
}

func TestMountedStoreIsRefusedAtOnce(t *testing.T) {
	m := rig.New(t)
	for _, dir := range []string{"mnt", "second"} {
		requireRefusal(t, m.Try("mount", "store", dir), "already mounted at "+m.Dir, fmt.Sprint(m.Process().Pid))
	}
	requireRefusal(t, m.Try("mount", "second", "mnt"), "already the mountpoint")
	atPrompt(t, m, `test ! -e second`)
}

func TestMountStraightAfterAPlainUnmount(t *testing.T) {
	m := rig.Prepare(t)
	atPrompt(t, m, `for i in 1 2 3 4 5; do
			said=$(qssfs mount store mnt 2>&1); test -z "$said"
			head -c 4M /dev/urandom | tee mnt/$i >$i
			if ((EUID == 0)); then umount mnt; else fusermount3 -u mnt; fi
		done
		qssfs mount store mnt
		for i in 1 2 3 4 5; do cmp $i mnt/$i; done
		qssfs umount mnt; flock -n store true; test ! -s state/qssfs/qssfs.log`)
	m.Check()
}

func TestBackgroundDaemonKeepsNothingOfItsCaller(t *testing.T) {
	m := rig.Prepare(t)
	atPrompt(t, m, `mkdir gone; (cd gone; flock ../lock qssfs mount ../store ../mnt); rmdir gone
		flock -n lock true; echo x >mnt/f; qssfs umount store`)
}

// An automount lets only its own process group touch the mountpoint before it is mounted.
func TestBackgroundDaemonLeavesItsProcessGroupOnlyOnceMounted(t *testing.T) {
	m := rig.Prepare(t)
	got := atPrompt(t, m, `group() { cut -d' ' -f5 /proc/$1/stat; }
		mkfifo settings; qssfs mount --config settings store mnt & exec 3>settings
		daemon=$(grep -lsx "PPid:.$!" /proc/[0-9]*/status | cut -d/ -f3 || true)
		echo $(($(group $daemon) == $(group $$))); exec 3>&-; wait $!
		echo $(($(group $daemon) == daemon)); qssfs umount mnt`)
	if got != "1\n1" {
		t.Errorf("in its caller's group while starting, and then in its own: %q", got)
	}
}

func TestBackgroundDaemonReadsItsConfigurationFromAPipe(t *testing.T) {
	m := rig.Prepare(t)
	if got := atPrompt(t, m, `echo 'store.hash.width = 16' | qssfs mount --config /dev/stdin store mnt
		qssfs inspect header mnt; qssfs umount mnt`); !strings.Contains(got, "blake3/16") {
		t.Errorf("the store is %s", got)
	}
}

func TestSecretsThatEveryUserCanReadAreToldOf(t *testing.T) {
	m := rig.Prepare(t, rig.Options{Config: `resp = {port = 0, admin_password = "x"}`})
	for mode, want := range map[string]bool{"640": false, "644": true} {
		said := atPrompt(t, m, "chmod "+mode+" qss_storage.toml; qssfs mount store mnt 2>&1; qssfs umount mnt")
		if strings.Contains(said, "mode 0600") != want {
			t.Errorf("at mode %s it said: %s", mode, said)
		}
	}
}

func TestStoreMayHaveAnyPath(t *testing.T) {
	deep := rig.Scratch(t).Sub(strings.Repeat(strings.Repeat("d", 200)+"/", 8))
	m := rig.New(t, rig.Options{Store: deep.Path(`a, b\040,ro`)})
	m.Write("f", []byte("x"))
	for _, path := range []string{m.Store, m.Dir} {
		if got := m.Run("inspect", "num-keys", path); got != "1\n" {
			t.Errorf("num-keys is %q", got)
		}
	}
}

func TestSignalsUnmountCleanly(t *testing.T) {
	m := rig.Prepare(t)
	for _, signal := range []unix.Signal{unix.SIGINT, unix.SIGTERM} {
		m.Mount()
		want := m.WriteRandom(signal.String(), 1<<20)
		rig.Must(t, m.Process().Signal(signal))
		rig.Must(t, m.Wait())
		atPrompt(t, m, `test -z "$(ls -A mnt)"`)
		rig.RequireBytes(t, "the file", []byte(m.Run("retrieve", m.Store, signal.String())), want)
	}
}

func TestBusyMountRefusesUmountAndYieldsToASignal(t *testing.T) {
	t.Parallel()
	m := rig.New(t)
	f, err := os.Create(m.Path("open"))
	rig.Must(t, err)
	_, err = f.WriteString("accepted")
	rig.Must(t, err)
	requireRefusal(t, m.Try("umount", "mnt"), "still using")

	rig.Must(t, m.Process().Signal(unix.SIGTERM))
	want := "accepted"
	for _, err = f.WriteString("."); err == nil; _, err = f.WriteString(".") {
		want += "."
		time.Sleep(200 * time.Microsecond)
	}
	rig.Must(t, m.Wait())
	if !errors.Is(err, unix.ENOTCONN) {
		t.Errorf("a write to a store that was closing gave %v", err)
	}
	_ = f.Close() // it fails too
	if got := m.Run("retrieve", "store", "open"); got != want {
		t.Errorf("the open file holds %d bytes, after %d were accepted", len(got), len(want))
	}
}

func TestUmountClearsADeadMount(t *testing.T) {
	m := rig.New(t)
	m.Write("f", []byte("kept"))
	m.Kill()
	if got := m.Run("retrieve", "mnt", "f"); got != "kept" {
		t.Errorf("through the dead mount, the file holds %q", got)
	}
	if r := m.Try("umount", "mnt/"); r.Status != 0 || !strings.Contains(r.Stderr, "had died") {
		t.Errorf("umount gave %+v", r)
	}
	requireRefusal(t, m.Try("umount", "mnt"), "not a qssfs mountpoint")
}

func TestUmountSaysWhenTheStoreStaysOpen(t *testing.T) {
	t.Parallel()
	need.Root(t)
	m := rig.New(t)
	m.Write("bucket/f", []byte("x"))
	atPrompt(t, m, `mkdir bind; mount --bind mnt/bucket bind`)
	defer func() { _ = unix.Unmount(m.Home+"/bind", unix.MNT_DETACH) }() // only if the test failed
	requireRefusal(t, m.Try("umount", "mnt"), "stays open")
	if got := m.Run("retrieve", "bind", "f"); got != "x" {
		t.Errorf("through the bind mount, the file holds %q", got)
	}
	m.Run("umount", "bind")
	rig.Must(t, m.Wait())
}

func TestReadingCommandsChangeNothingInTheStore(t *testing.T) {
	m := rig.New(t)
	m.WriteRandom("f", 1<<20)
	m.Unmount()
	const list = "cd store;" + listEverything
	before := atPrompt(t, m, list)
	atPrompt(t, m, `reading() { qssfs stats $1; qssfs inspect num-keys $1; qssfs retrieve $1 f copy; }
		reading store; qssfs mount -o ro store mnt; reading mnt; cmp copy mnt/f; qssfs umount mnt`)
	if after := atPrompt(t, m, list); after != before {
		t.Errorf("the store changed from\n%s\nto\n%s", before, after)
	}
}

func TestMountHelperTakesWhatMountGivesIt(t *testing.T) {
	need.Root(t)
	m := rig.Prepare(t)
	got := atPrompt(t, m, `ln -s "$(command -v qssfs)" mount.qssfs
		show() { findmnt -no FSTYPE,VFS-OPTIONS mnt; qssfs umount mnt; }
		./mount.qssfs "$PWD/store" "$PWD/mnt" -f -o rw; test ! -e store; qssfs init store
		./mount.qssfs "$PWD/store" "$PWD/mnt" -n -o rw,noatime,suid,nofail,_netdev,x-systemd.automount -t fuse.qssfs; show
		qssfs "$PWD/store" "$PWD/mnt" -o ro,noatime,allow_other,dev,suid; show`)
	if want := "fuse.qssfs rw,nodev,noatime\nfuse.qssfs ro,nosuid,nodev,noatime"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMissingDiskGetsNoEmptyStoreAtBoot(t *testing.T) {
	m := rig.Prepare(t)
	unit, err := os.ReadFile("../packaging/qssfs@.service")
	rig.Must(t, err)
	_, start, _ := strings.Cut(string(unit), "ExecStart=/usr/bin/")
	start, _, _ = strings.Cut(start, "\n")
	said := atPrompt(t, m, `ln -s "$(command -v qssfs)" mount.qssfs; mkdir disk; MOUNTPOINT=$PWD/mnt OPTIONS=
		for STORE in "$PWD/disk" "$PWD/disk/store"; do
			timeout 20 `+start+` 2>&1 && exit 1
			./mount.qssfs "$STORE" "$MOUNTPOINT" -o rw 2>&1 && exit 1
			qssfs "$STORE" "$MOUNTPOINT" -o rw 2>&1 && exit 1
		done
		rmdir disk; qssfs init "$STORE" --hash-width 16; qssfs init "$STORE"; qssfs inspect header "$STORE"`)
	if strings.Count(said, `"qssfs init"`) != 6 || !strings.Contains(said, "blake3/16") {
		t.Errorf("it said\n%s", said)
	}
}

func TestSystemdHearsOnceTheMountIsUsable(t *testing.T) {
	m := rig.Prepare(t)
	socket, err := net.ListenPacket("unixgram", m.Home+"/notify")
	rig.Must(t, err)
	defer func() { rig.Must(t, socket.Close()) }()
	rig.Must(t, socket.SetDeadline(time.Now().Add(time.Minute)))
	m.Env = []string{"NOTIFY_SOCKET=" + m.Home + "/notify"}
	rig.Must(t, m.Launch())
	state := make([]byte, 64)
	n, _, err := socket.ReadFrom(state)
	rig.Must(t, err)
	var fs unix.Statfs_t
	rig.Must(t, unix.Statfs(m.Dir, &fs))
	if string(state[:n]) != "READY=1" || fs.Type != unix.FUSE_SUPER_MAGIC {
		t.Errorf("heard %q with a filesystem of type %#x", state[:n], fs.Type)
	}
}

func TestInterruptEndsACommandInsideTheDaemon(t *testing.T) {
	m := rig.New(t)
	m.Sh(`truncate -s 1T huge`)
	cmd := m.Command(context.Background(), "retrieve", "mnt", "huge", "dest")
	rig.Must(t, cmd.Start())
	atPrompt(t, m, `for _ in {1..3000}; do test -s .qssfs-partial-* && break; sleep 0.01; done`)
	rig.Must(t, cmd.Process.Signal(unix.SIGINT))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 130 {
		t.Errorf("retrieve ended with %v", err)
	}
	atPrompt(t, m, `test ! -e dest -a ! -e .qssfs-partial-*; rm mnt/huge`)
}

func TestReadingCommandsShareAnUnmountedStore(t *testing.T) {
	m := rig.New(t)
	m.Write("twin", m.WriteRandom("f", 4<<20))
	m.Unmount()
	atPrompt(t, m, `cmp <(qssfs retrieve store f) <(qssfs retrieve store twin)
		qssfs retrieve store f | { head -c1; qssfs stats store; cat; } | wc -c`)
}

func TestUmountReportsAFailedClose(t *testing.T) {
	volume := rig.NewVolume(t, "xfs", 512<<20)
	m := rig.New(t, rig.Options{Store: volume.Path("store"), NoCheck: true})
	m.WriteRandom("f", 1<<20)
	volume.Sh(`"$1" -x -c shutdown .`, need.Program(t, "xfs_io"))
	requireRefusal(t, m.Try("umount", "mnt"), "input/output error")
	if m.Wait() == nil || !strings.Contains(m.Log(), "did not close cleanly") {
		t.Error("the daemon ended as if all were well")
	}
}
