package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/qssfs/qssfs/meta"
)

func (r *rig) snapshot(bucket, name string) Snapshot {
	r.t.Helper()
	made, err := r.CreateSnapshot(r.t.Context(), bucket, SnapshotOptions{Name: name})
	r.must(err)
	return made
}

func (r *rig) clone(src, dst string) error {
	_, err := r.Clone(r.t.Context(), src, dst, nil)
	return err
}

func (r *rig) hardLink(from, to string) error {
	dir, name := r.parent(to)
	attr, err := r.Link(r.stat(from).Ino, dir, name)
	if err == nil {
		r.Forget(attr.Ino, 1)
	}
	return err
}

func (r *rig) move(from, to string) error {
	fromDir, fromName := r.parent(from)
	toDir, toName := r.parent(to)
	return r.Rename(fromDir, fromName, toDir, toName, 0)
}

func (r *rig) refused(want syscall.Errno, err error) {
	r.t.Helper()
	if Errno(err) != want {
		r.t.Fatalf("got %v, want %v", err, want)
	}
}

func (r *rig) requireSound() {
	r.t.Helper()
	if report := r.check(); !report.Clean() {
		r.t.Fatalf("the check says %+v", report)
	}
}

// plant makes a bucket with every kind of content, and enough names for several steps.
func (r *rig) plant(bucket string, files int) {
	r.t.Helper()
	r.mkdir(bucket)
	r.mkdir(bucket + "/empty")
	r.must(r.SetXattr(r.mkdir(bucket+"/z"), "user.a", []byte("of a directory"), 0))
	r.write(bucket+"/z/pieces", text(1, 1<<20))
	r.must(r.SetXattr(r.stat(bucket+"/z/pieces").Ino, "user.b", random(2, 3000), 0))
	r.must(r.hardLink(bucket+"/z/pieces", bucket+"/z/near"))
	for i := range files {
		r.write(fmt.Sprint(bucket, "/z/", files-i), text(byte(i), i%3*400))
	}
	r.must(r.hardLink(bucket+"/z/pieces", bucket+"/far"))
	link, err := r.Create(r.stat(bucket).Ino, "link", NewNode{Mode: syscall.S_IFLNK, Target: "z/1", UID: 5, GID: 6})
	r.must(err)
	r.Forget(link.Ino, 1)
}

// picture describes all that a copy keeps, in the order of the listings.
func (r *rig) picture(top string, ctimes bool) string {
	r.t.Helper()
	var out strings.Builder
	first := map[Ino]string{}
	var draw func(name string)
	draw = func(name string) {
		a := r.stat(top + name)
		if _, met := first[a.Ino]; !met {
			first[a.Ino] = name
		}
		fmt.Fprintln(&out, name, first[a.Ino], a.Mode, a.UID, a.GID, a.Nlink, a.Size, a.Subdirs, a.Atime, a.Mtime, crc32.ChecksumIEEE(a.Data))
		if ctimes {
			fmt.Fprintln(&out, a.Ctime, a.Btime)
		}
		r.must(r.Xattrs(a.Ino, func(name string, value []byte) { fmt.Fprintln(&out, name, crc32.ChecksumIEEE(value)) }))
		if a.IsRegular() {
			data, err := r.read(top + name)
			r.must(err)
			fmt.Fprintln(&out, crc32.ChecksumIEEE(data))
		}
		page, err := listPage(current{r.db}, a.Ino, 0, endOfListing, endOfListing)
		r.must(err)
		for _, e := range page {
			draw(name + "/" + e.Name)
		}
	}
	draw("")
	return out.String()
}

func (r *rig) requirePicture(top string, ctimes bool, want string) {
	r.t.Helper()
	if got := r.picture(top, ctimes); got != want {
		r.t.Fatalf("%s is\n%.2000s\nwant\n%.2000s", top, got, want)
	}
}

func (r *rig) removeAll(top string) {
	r.t.Helper()
	a := r.stat(top)
	if !a.IsDir() {
		r.remove(top)
		return
	}
	for _, name := range r.names(top) {
		r.removeAll(top + "/" + name)
	}
	r.must(r.Rmdir(r.parent(top)))
}

// requireInodes demands that once the reaper has run the store holds so many inodes of users.
func (r *rig) requireInodes(want uint64) {
	r.t.Helper()
	r.must(r.reap(r.t.Context()))
	totals, err := r.totals()
	r.must(err)
	if got := totals.Inodes - 3; got != want || want == 0 && totals.Blocks+totals.SnapshotBytes+totals.Files > 0 {
		r.t.Fatalf("want %d inodes, but the totals are %+v", want, totals)
	}
}

func TestSnapshotOutlivesItsBucketAndRestoresIt(t *testing.T) {
	atBothWidths(t, func(t *testing.T, r *rig) {
		r.plant("b", 700)
		r.reopen()
		exact, restorable, read := r.picture("b", true), r.picture("b", false), r.Activity().ReadBytes
		made := r.snapshot("b", "s")
		if made.Files != 703 || r.stats().Files != 703 || made.Bytes != r.stats().LogicalBytes || r.Activity().ReadBytes != read {
			t.Errorf("made %+v, and the store has %+v", made, r.stats())
		}
		r.removeAll("b")
		r.collect()
		r.kill()
		r.open()
		r.requirePicture(made.Path(), true, exact)
		r.must(r.clone(made.Path(), "b"))
		r.must(r.DeleteSnapshot("b", "s"))
		r.collect()
		r.requirePicture("b", false, restorable)
		r.requireSound()
		r.removeAll("b")
		r.requireInodes(0)
	}, manual)
}

func TestSnapshotKeepsWhatIsDeletedAndCollectedWhileItIsMade(t *testing.T) {
	r := newRig(t)
	r.plant("b", 700)
	r.write("b/last", random(9, 2<<20))
	want := r.picture("b", true)
	made, err := r.CreateSnapshot(t.Context(), "b", SnapshotOptions{Progress: func(c Copied) {
		if _, err := r.Resolve("b"); err == nil {
			r.removeAll("b")
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			_, _ = r.Collect(ctx, nil) // it may wait or refuse
		}
	}})
	r.must(err)
	r.collect()
	r.requirePicture(made.Path(), true, want)
	r.requireSound()
}

func TestSnapshotIsOneInstantOfOpenFiles(t *testing.T) {
	const files = 8
	r := newRig(t)
	r.mkdir("b")
	var written atomic.Uint64
	var writer sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer writer.Wait()
	defer stop()
	var open []*Handle
	for i := range files {
		open = append(open, r.createFile(fmt.Sprint("b/", i)))
		r.must(open[i].Write(make([]byte, 8), 0))
	}
	writer.Go(func() {
		for n := uint64(1); ctx.Err() == nil; n++ {
			for _, h := range open {
				if err := h.Write(binary.LittleEndian.AppendUint64(nil, n), 0); err != nil {
					t.Error(err)
				}
			}
			written.Store(n)
		}
	})
	for range 100 {
		before := written.Load()
		made := r.snapshot("b", "")
		var seen []uint64 // from the file that is written last
		for i := files - 1; i >= 0; i-- {
			seen = append(seen, binary.LittleEndian.Uint64(r.stat(fmt.Sprint(made.Path(), "/", i)).Data))
		}
		if !slices.IsSorted(seen) || seen[files-1] > seen[0]+1 || seen[0] < before {
			t.Fatalf("after round %d a snapshot has %v", before, seen)
		}
	}
}

func TestNothingChangesOrDeletesAKeptSnapshot(t *testing.T) {
	r := newRig(t)
	r.plant("b", 1)
	_, err := r.CreateSnapshot(t.Context(), "b", SnapshotOptions{KeepUntil: time.Now().Add(-time.Minute)})
	r.refused(syscall.EINVAL, err)
	made, err := r.CreateSnapshot(t.Context(), "b", SnapshotOptions{Name: "s", KeepUntil: time.Now().Add(time.Hour)})
	r.must(err)
	r.snapshot("b", "newer")
	r.reopen()
	at, want := made.Path(), r.picture(made.Path(), true)
	_, err = r.CreateSnapshot(t.Context(), "b", SnapshotOptions{Name: "s"})
	r.refused(syscall.EEXIST, err)
	r.refused(syscall.EPERM, r.DeleteSnapshot("b", "s"))
	r.refused(syscall.EROFS, r.Unlink(r.parent(at+"/far")))
	r.refused(syscall.EROFS, r.Rmdir(r.parent(at)))
	r.refused(syscall.EROFS, r.move(at, "out"))
	r.refused(syscall.EROFS, r.move(SnapshotsName+"/b", "out"))
	r.refused(syscall.EPERM, r.move(SnapshotsName, "out"))
	r.refused(syscall.EXDEV, r.hardLink(at+"/far", "b/out"))
	r.refused(syscall.EROFS, r.clone("b", at+"/new"))
	r.refused(syscall.ENOENT, r.Delete(SnapshotsName, "b/s/far"))
	r.refused(syscall.ENOENT, r.SetRules(t.Context(), SnapshotsName, func(*Rules) {}))
	_, err = r.SetAttr(r.stat(at+"/far").Ino, AttrChange{Size: new(uint64)})
	r.refused(syscall.EROFS, err)
	verdicts, err := r.Prune(t.Context(), "b", Retention{Last: 1}, false)
	if err != nil || !verdicts[0].Keep || !strings.HasPrefix(verdicts[0].Reasons[0], "kept until") {
		t.Errorf("pruning says %+v, %v", verdicts, err)
	}
	r.requirePicture(at, true, want)

	tamper(r, meta.Key(meta.KindBucket, made.root), func(b *meta.Bucket) { b.KeepUntil = time.Now().Unix() })
	r.must(r.DeleteSnapshot("b", "s"))
}

func TestInterruptedCopyLeavesNothing(t *testing.T) {
	r := newRig(t, manual)
	r.plant("b", 700)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := r.CreateSnapshot(ctx, "b", SnapshotOptions{Progress: func(Copied) { cancel() }})
	ctx, cancel = context.WithCancel(t.Context())
	_, cloneErr := r.Clone(ctx, "b", "c", func(Copied) { cancel() })
	if !errors.Is(err, context.Canceled) || !errors.Is(cloneErr, context.Canceled) {
		t.Fatal(err, cloneErr)
	}
	r.requireSound()
	r.removeAll("b")
	r.requireInodes(0)
}

func TestCrashLeavesACopyWholeOrAbsent(t *testing.T) {
	m := newMachine()
	s, err := m.open()
	r := &rig{Store: s, t: t}
	r.must(err)
	r.plant("b", 400)
	r.must(r.checkpoint())
	want := r.picture("b", false)
	const inodes = 405
	all := crashes(m, rand.New(rand.NewPCG(1, 2)), func(bool) []state { return nil }, func() {
		r.snapshot("b", "s")
		r.must(r.clone("b", "c"))
	})
	all = append(all, crash{what: "the end", machine: m.powerCut(rand.New(rand.NewPCG(3, 4)))})
	outcomes := map[uint64]bool{}
	var held uint64
	for _, c := range all {
		r.Store, err = c.machine.open()
		r.must(err)
		held = inodes
		for top, more := range map[string]uint64{SnapshotsName + "/b/s": inodes + 1, "c": inodes} {
			if _, err := r.Resolve(top); err == nil {
				r.requirePicture(top, false, want)
				held += more
			}
		}
		outcomes[held] = true
		r.requireInodes(held)
		r.requireSound()
		r.close()
	}
	if len(outcomes) != 3 || held != 3*inodes+1 {
		t.Errorf("%d crashes left %v inodes, and the last %d", len(all), outcomes, held)
	}
}

func TestCloneOverwritesNothingAndGoesItsOwnWay(t *testing.T) {
	r := newRig(t)
	r.plant("b", 3)
	want := r.picture("b", false)
	for dst, errno := range map[string]syscall.Errno{
		"b/far": syscall.EEXIST, "b/empty/": syscall.EEXIST, "": syscall.EEXIST, "_x": syscall.EPERM,
		"none/x": syscall.ENOENT, "b/far/x": syscall.ENOTDIR, "b/link/x": syscall.ENOTDIR,
	} {
		r.refused(errno, r.clone("b/z", dst))
	}
	r.refused(syscall.ENOENT, r.clone("none", "c"))
	r.must(r.clone("b", "b/empty/inside"))
	r.requirePicture("b/empty/inside", false, want)

	r.must(r.clone("b/far", "one"))
	h, err := r.OpenForWriting(r.stat("one").Ino)
	r.must(err)
	r.must(errors.Join(h.Write([]byte("new"), 0), h.Close()))
	r.requireContent("one", append([]byte("new"), text(1, 1<<20)[3:]...))
	r.requireContent("b/far", text(1, 1<<20))

	_, err = r.Clone(t.Context(), "b", "raced", func(Copied) { r.write("raced", []byte("first")) })
	r.refused(syscall.EEXIST, err)
	r.requireContent("raced", []byte("first"))
	r.requireSound()
}

func TestSnapshotFolderAdmitsNobodyWhomItsBucketsShutOut(t *testing.T) {
	r := newRig(t)
	chmod := func(name string, mode, uid uint32) {
		_, err := r.SetAttr(r.stat(name).Ino, AttrChange{Mode: &mode, UID: &uid})
		r.must(err)
	}
	require := func(name string, mode, uid uint32) {
		t.Helper()
		if a := r.stat(name); a.Mode&0o7777 != mode || a.UID != uid {
			t.Fatalf("%s has mode %o and owner %d, want %o and %d", name, a.Mode&0o7777, a.UID, mode, uid)
		}
	}
	const folder = SnapshotsName + "/b"
	r.mkdir("b")
	r.snapshot("b", "old")
	r.must(r.move("b", "renamed"))
	chmod("renamed", 0o750, 7)
	require(folder, 0o550, 7)
	require(folder+"/old", 0o755, 0)

	r.mkdir("b")
	chmod("b", 0o777, 7)
	r.snapshot("b", "new")
	require(folder, 0o550, 7)
	chmod("b", 0o777, 8)
	require(folder, 0, 0)
	r.must(r.DeleteSnapshot("b", "old"))
	r.snapshot("b", "newer")
	require(folder, 0o555, 8)

	chmod("", 0o711, 9)
	require(SnapshotsName, 0o511, 9)
	r.requireSound()
}

func TestInodeMapOutgrowsMemory(t *testing.T) {
	r := newRig(t)
	m := r.newInodeMap()
	defer m.close()
	m.room = 10
	for ino := Ino(1); ino < 100; ino++ {
		r.must(errors.Join(m.set(ino*ino, 1), m.set(ino*ino, uint64(ino))))
	}
	for ino, want := range map[Ino]uint64{4: 2, 5: 0, 2500: 50, 2501: 0, 99 * 99: 99, 1 << 30: 0} {
		if got, err := m.get(ino); got != want || err != nil || len(m.memory) != m.room {
			t.Errorf("inode %d has %d, %v; want %d", ino, got, err, want)
		}
	}
}

// The background and a gc both reap, as after a prune.
func TestReapersRacingForADeletedSnapshotBothSucceed(t *testing.T) {
	r := newRig(t, manual)
	r.plant("b", 300)
	for range 10 {
		made, err := r.CreateSnapshot(t.Context(), "b", SnapshotOptions{})
		r.must(errors.Join(err, r.DeleteSnapshot("b", made.Name)))
		outcomes := make(chan error)
		for range 4 {
			go func() { outcomes <- r.reap(t.Context()) }()
		}
		r.must(errors.Join(<-outcomes, <-outcomes, <-outcomes, <-outcomes))
	}
}
