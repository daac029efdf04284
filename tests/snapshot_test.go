package tests

import (
	"testing"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

func TestSnapshotIsAFaithfulReadOnlyCopyThatToolsPassBy(t *testing.T) {
	need.Root(t)
	need.Program(t, "setfacl")
	need.Program(t, "setfattr")
	m := rig.New(t)
	m.WriteRandom("b/dir/big", 3<<20)
	b := m.Sub("b")
	b.Sh(`echo small >small; ln small dir/again; ln -s small link; mkfifo fifo; truncate -s 1M holes
		chown 5:6 small; chmod 4751 dir/big; setfattr -n user.k -v v dir; setfacl -m u:7:r,d:u:8:rx dir; touch -d 2001-02-03 dir`)
	want := b.Describe()
	m.Sh(`test ! -e _snapshots/b`) // which the kernel now remembers
	m.Run("snapshot", "create", b.Dir, "s")
	atPrompt(t, m, asUsers+`cd mnt; test "$(ls -A)" = b; rm -rf ./*; cd _snapshots/b/s
		fails touch new; fails rm small; fails chmod 0 small; fails truncate -s 0 small; fails mv dir other
		fails ln small ../../../out; fails rm -rf ../../../_snapshots; fails mkdir ../other; fails chmod 777 ..`)
	rig.RequireSame(t, m.Sub("_snapshots/b/s").Describe(), want)
	m.Run("clone", m.Path("_snapshots/b/s"), b.Dir)
	rig.RequireSame(t, b.Describe(), want)
	m.Run("snapshot", "delete", b.Dir, "s")
	m.Sh(`test ! -e _snapshots/b/s/small -a ! -e _snapshots/b; test -z "$(ls _snapshots)"`)
}

func TestSnapshotShowsNobodyWhatTheBucketNoLongerDoes(t *testing.T) {
	need.Root(t)
	need.Program(t, "setfacl")
	m := rig.New(t)
	atPrompt(t, m, asUsers+`mkdir mnt/b; echo open >mnt/b/f; echo closed >mnt/b/secret; chmod 600 mnt/b/secret
		cp /usr/bin/id mnt/b/id; chmod 4755 mnt/b/id; mknod -m 666 mnt/b/null c 1 3
		qssfs snapshot create mnt/b s; s=mnt/_snapshots/b/s
		bob cat $s/f; fails bob cat $s/secret; test "$(bob $s/id -u)" = 60002; fails bob cat $s/null
		setfacl -m u:60002:- mnt/b;      fails bob cat $s/f; alice cat $s/f
		setfacl -b mnt/b;                bob cat $s/f
		chmod 700 mnt/b;                 fails bob cat $s/f; fails bob ls mnt/_snapshots/b
		chown 60002 mnt/b;               bob cat $s/f; fails alice cat $s/f; fails bob chmod 755 $s/..
		setfacl -m u:60001:rx mnt/b;     alice cat $s/f
		chmod g= mnt/b;                  fails alice cat $s/f
		rm -r mnt/b; mkdir -m 777 mnt/b; fails alice cat $s/f
		qssfs snapshot create mnt/b new; fails alice cat $s/f`)
}
