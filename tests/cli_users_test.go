package tests

import (
	"strings"
	"testing"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

// asUsers defines alice and bob, which run a command as two ordinary users who
// can reach the program, and fails, which expects its command to.
const asUsers = `rm qss_storage.toml; mkdir -p bin home; cp "$(command -v qssfs)" bin; chown 60001 home; PATH=$PWD/bin:$PATH
as() { setpriv --reuid $1 --regid $1 --clear-groups env -u XDG_STATE_HOME HOME="$PWD/home" "${@:2}"; }
alice() { as 60001 "$@"; }
bob() { as 60002 "$@"; }
fails() { if "$@" 2>&1; then return 1; fi; }
`

// withOwnDev runs a script in a mount namespace whose /dev holds only null. It
// first lets go of other tests' mounts, which it would keep alive.
func withOwnDev(script string) string {
	return `unshare --mount bash -Eeuo pipefail <<'END'
findmnt -rno TARGET,SOURCE,FSTYPE | awk '$2 ~ /^\/dev\/loop/ || $3 == "fuse.qssfs" {print $1}' | xargs -r umount -lq || true
mount -t tmpfs -o mode=755 none /dev; mknod -m 666 /dev/null c 1 3
` + script + "\nEND"
}

func requireSaid(t *testing.T, output string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(output, phrase) {
			t.Errorf("%q is missing from\n%s", phrase, output)
		}
	}
}

func TestRootMountAdmitsOthersButItsSocketDoesNot(t *testing.T) {
	need.Root(t)
	m := rig.New(t)
	m.Sh(`echo open >public; echo closed >secret; chmod 600 secret`)
	said := atPrompt(t, m, asUsers+`bob cat mnt/public; fails bob cat mnt/secret; fails bob ls store
		fails bob qssfs retrieve mnt secret; fails bob qssfs retrieve store secret; fails bob qssfs umount mnt`)
	if strings.Contains(said, "closed") || strings.Count(said, "only the store's owner and root") != 3 {
		t.Errorf("another user got\n%s", said)
	}
}

func TestMountNamesWhatTheMachineLacks(t *testing.T) {
	need.Root(t)
	m := rig.Prepare(t)
	said := atPrompt(t, m, withOwnDev(asUsers+`fails qssfs mount home/store home/mnt
		mknod -m 666 /dev/fuse c 10 229
		fails alice PATH="$PWD/bin" qssfs mount home/store home/mnt; test -z "$(ls -A home)"`))
	requireSaid(t, said, "/dev/fuse does not exist", "install the package fuse3")
}

func TestOrdinaryUserMountsAndRootDoesNotLockThemOut(t *testing.T) {
	need.Root(t)
	need.Program(t, "fusermount3")
	m := rig.Prepare(t)
	said := atPrompt(t, m, withOwnDev(asUsers+`mknod -m 666 /dev/fuse c 10 229
		cp /etc/passwd passwd; echo 'alice:x:60001:60001::/:' >>passwd; mount --bind passwd /etc/passwd
		trap 'umount -lq home/mnt || true' EXIT
		store='home/a, b\c'
		alice qssfs mount -o noatime "$store" home/mnt
		alice sh -c 'echo hers >home/mnt/f'; findmnt -no VFS-OPTIONS home/mnt
		alice qssfs retrieve home/mnt f; qssfs inspect num-keys home/mnt; fails bob qssfs stats home/mnt
		kill -9 "$(fails alice qssfs mount "$store" home/mnt | grep -oP 'pid \K\d+')"; flock "$store" true
		qssfs stats "$store"; fails qssfs mount "$store" other; test -z "$(find "$store" ! -uid 60001)"
		alice qssfs mount "$store" home/mnt; alice qssfs umount home/mnt
		test -f home/.local/state/qssfs/qssfs.log; alice qssfs check "$store"`))
	requireSaid(t, said, "rw,nosuid,nodev,noatime\nhers\n1\n", "only the store's owner and root", "belongs to user 60001")
}

func TestRootRecoversAnotherUsersStoreAsThatUser(t *testing.T) {
	need.Root(t)
	for _, command := range []string{"qssfs migrate home/store home/copy", "qssfs mount -o ro home/store mnt; qssfs umount mnt"} {
		m := rig.New(t, rig.Options{NoCheck: true})
		m.WriteRandom("f", 1<<20)
		m.Kill()
		m.Abandon()
		if roots := atPrompt(t, m, asUsers+"chown -R 60001 store; mv store home;"+command+"; find home ! -uid 60001"); strings.Contains(roots, "home/store/") || strings.Contains(roots, "home/copy/") {
			t.Errorf("%s left files of root's:\n%s", command, roots)
		}
	}
}
