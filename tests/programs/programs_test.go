// Package programs_test points real programs at a mount. Each is verified by
// its own checker after a remount. With -ext4 they run on ext4.
package programs_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

func subject(t *testing.T, programs ...string) rig.Subject {
	t.Helper()
	for _, name := range programs {
		need.Program(t, name)
	}
	return rig.NewSubject(t)
}

// awkwardTree holds one of everything that a backup can get wrong.
func awkwardTree(t *testing.T) rig.Tree {
	t.Helper()
	need.Program(t, "setfacl")
	need.Program(t, "setfattr")
	src := rig.Scratch(t).Sub("src")
	for i := range 120 {
		src.WriteRandom(fmt.Sprintf("d%d/f%d", i%7, i), i*i*7)
	}
	src.WriteRandom("large", 5<<20)
	src.Write("\xff\n name", []byte("odd"))
	src.Sh(`seq 200000 >text; ln text d1/twin; ln -s ../text d2/link; ln -s /nowhere dangling; mkfifo fifo
		truncate -s 40M sparse; echo island | dd of=sparse bs=1 seek=20M conv=notrunc status=none
		setfattr -n user.binary -v 0x00ff text; setfattr -n user.empty d3
		setfacl -m u:1234:rw large; setfacl -dm g:2345:rx d4; chmod 1777 d5; chmod 2755 d6
		if ((EUID == 0)); then
			mknod null c 1 3; chown -h 1234:2345 d0/f7 dangling; chmod 6755 d0/f7; setfattr -n trusted.t -v 1 d0/f7
		fi
		find . -exec touch -hd @1500000000.123456789 {} +`)
	return src
}

func requireOutput(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestRsyncCopiesEverythingOnce(t *testing.T) {
	s, src := subject(t, "rsync"), awkwardTree(t)
	s.Sh(`rsync -aHAXS "$1/" copy`, src.Dir)
	requireOutput(t, "a second run", s.Sh(`rsync -aHAXSi "$1/" copy`, src.Dir), "")
	s.Remount()
	requireOutput(t, "a run with checksums", s.Sh(`rsync -aHAXSic --delete "$1/" copy`, src.Dir), "")
	rig.RequireSame(t, s.Sub("copy").Describe(), src.Describe())
}

func TestRsyncLinksGenerations(t *testing.T) {
	s, src := subject(t, "rsync"), awkwardTree(t)
	monday := src.Describe()
	s.Sh(`rsync -aHAXS "$1/" monday`, src.Dir)
	src.Sh("echo more >>text; rm d0/f14")
	s.Sh(`rsync -aHAXS --link-dest=../monday "$1/" tuesday`, src.Dir)
	s.Remount()
	s.Sh("[[ monday/large -ef tuesday/large && ! monday/text -ef tuesday/text ]]")
	requireOutput(t, "a run with checksums", s.Sh(`rsync -aHAXSic --delete "$1/" tuesday`, src.Dir), "")
	s.Sh("rm -r tuesday")
	rig.RequireSame(t, s.Sub("monday").Describe(), monday)
}

func TestRsyncPatchesInPlace(t *testing.T) {
	s, src := subject(t, "rsync"), rig.Scratch(t)
	old := src.WriteRandom("image", 12<<20)
	s.Sh(`rsync -a "$1/" .; cp image before`, src.Dir)
	src.Sh(`for at in 1 4097 5000000 12582000; do seq 1000 | dd of=image bs=4k oflag=seek_bytes seek=$at conv=notrunc status=none; done`)
	s.Sh(`rsync -a --inplace --no-whole-file "$1/" .`, src.Dir)
	s.Remount()
	s.RequireContent("image", src.Read("image"))
	s.RequireContent("before", old)
}

func TestTarRoundTripsThroughTheMount(t *testing.T) {
	s, src := subject(t, "tar"), awkwardTree(t)
	const tar = `tar --format=pax --sparse --acls --xattrs --xattrs-include='*' --numeric-owner `
	s.Sh(tar+`-C "$1" -cf first.tar .; mkdir tree; `+tar+"-C tree -xpf first.tar; "+tar+"-C tree -cf second.tar .", src.Dir)
	s.Remount()
	s.Sh(tar+`-C tree -df first.tar; `+tar+`-C "$1" -df second.tar; (($(stat -c %s second.tar) < 20 << 20))`, src.Dir)
	rig.RequireSame(t, s.Sub("tree").Describe(), src.Describe())
}

// backupCycle runs a tool's scripts, which get the source as $1, and compares what it restores.
func backupCycle(t *testing.T, s rig.Subject, create, backup, prune, checkAndRestore string) {
	src := awkwardTree(t)
	s.Sh(create+"\n"+backup, src.Dir)
	src.Sh("rm large; seq 5 100000 >new")
	s.Sh(backup+"\n"+prune, src.Dir)
	s.Remount()
	s.Sh(checkAndRestore)
	rig.RequireSame(t, s.Sub("restored/src").Describe(), src.Describe())
}

func TestBorgKeepsItsRepository(t *testing.T) {
	s := subject(t, "borg")
	t.Setenv("BORG_BASE_DIR", t.TempDir())
	t.Setenv("BORG_REPO", s.Path("repo"))
	backupCycle(t, s, "borg init -e none", `(cd "$1/.."; borg create --numeric-ids '::{now:%s.%f}' src)`,
		"borg prune --keep-last 1; borg compact",
		`borg check --verify-data; mkdir restored; cd restored; borg extract --numeric-ids "::$(borg list --short)"`)
}

func TestResticKeepsItsRepository(t *testing.T) {
	s := subject(t, "restic")
	t.Setenv("RESTIC_CACHE_DIR", t.TempDir())
	t.Setenv("RESTIC_REPOSITORY", s.Path("repo"))
	t.Setenv("RESTIC_PASSWORD", "test")
	backupCycle(t, s, "restic init", `(cd "$1/.."; restic backup src)`,
		"restic forget --keep-last 1 --prune",
		"restic check --read-data; restic restore latest --verify --target restored")
}

func TestGitKeepsItsObjects(t *testing.T) {
	s, src := subject(t, "git"), rig.Scratch(t)
	t.Setenv("GIT_CONFIG_GLOBAL", src.Path(".config"))
	src.Write(".config", []byte("[user]\nname = test\nemail = test@example.invalid\n"))
	const commits = `for i in {1..8}; do mkdir -p d$i; seq $RANDOM | split -l 1000 - d$i/; git add .; git commit -qm $i; done`
	src.Sh("git init -q; " + commits)
	s.Sh(`git clone -q --no-local "$1" clone; cd clone; `+commits+"; git gc -q --prune=now; git clone -q . ../linked", src.Dir)
	s.Remount()
	for _, repository := range []string{"clone", "linked"} {
		requireOutput(t, repository, s.Sub(repository).Sh("git fsck --full --strict; git status --short; git rev-list --count HEAD"), "16")
	}
}

func TestSQLiteWritersShareAWriteAheadLog(t *testing.T) {
	s := subject(t, "sqlite3")
	s.Sh(`sqlite3 db 'pragma journal_mode=wal; create table t(writer, data); create index i on t(data)'
		write() { for _ in {1..60}; do echo "insert into t select $1, randomblob(999) from generate_series(1, 10);"; done | sqlite3 -bail -cmd '.timeout 100000' db; }
		write 1 & one=$!; write 2 & two=$!; write 3; wait $one; wait $two
		sqlite3 db 'delete from t where writer = 2; vacuum'`)
	s.Remount()
	requireOutput(t, "mode, mapping, rows, check",
		s.Sh(`sqlite3 db 'pragma journal_mode; pragma mmap_size=9000000; select count(*) from t; pragma integrity_check' | xargs`), "wal 9000000 1200 ok")
}

func TestPostgreSQLRunsAndIsBackedUp(t *testing.T) {
	initdb, err := filepath.EvalSymlinks(need.Program(t, "initdb"))
	rig.Must(t, err)
	s, sockets := subject(t, "pgbench", "setpriv"), rig.Scratch(t)
	t.Setenv("PATH", filepath.Dir(initdb)+":"+os.Getenv("PATH"))
	t.Setenv("PGHOST", sockets.Dir)
	t.Setenv("PGDATABASE", "postgres")
	// The server refuses root.
	sh := func(script string) string {
		return s.Sh(`if ((EUID == 0)); then chown nobody . "$PGHOST"; as="setpriv --reuid nobody --regid 65534 --clear-groups"; fi
			${as:-} bash -euo pipefail -c "$1"`, script)
	}
	serving := func(data, script string) string {
		return sh(fmt.Sprintf(`trap 'pg_ctl -s -D %[1]s stop' EXIT
			pg_ctl -s -D %[1]s -l "$PGHOST/log" -o "-k $PGHOST -c listen_addresses=" start || { cat "$PGHOST/log" >&2; false; }
			%s`, data, script))
	}
	sh("initdb --data-checksums --no-locale -A trust data")
	serving("data", "pgbench -i -q; pgbench -c 4 -t 50; pg_basebackup -c fast -D backup")
	s.Remount()
	sh("pg_verifybackup backup; pg_checksums -c data")
	const books = `psql -XAtc 'select count(*), sum(delta) = (select sum(abalance) from pgbench_accounts) from pgbench_history'`
	for _, data := range []string{"data", "backup"} {
		requireOutput(t, data, serving(data, books), "200|t")
	}
}

func TestExt4ImageOnALoopDeviceStaysSound(t *testing.T) {
	need.Root(t)
	s, src, inner := subject(t, "mkfs.ext4", "e2fsck", "fstrim"), awkwardTree(t), rig.Scratch(t)
	attached := func(script string) {
		s.Sh(`mount -o loop image "$2"; trap 'umount "$2"' EXIT; `+script, src.Dir, inner.Dir)
	}
	s.Sh("truncate -s 128M image; mkfs.ext4 -q image")
	attached(`cp -a "$1" "$2/gone"; sync -f "$2"; cp -a "$1" "$2/kept"; rm -r "$2/gone"; sync -f "$2"; fstrim "$2"`)
	s.Remount()
	s.Sh("e2fsck -fn image")
	attached(`diff -r --no-dereference -x fifo -x null "$1" "$2/kept"`)
}
