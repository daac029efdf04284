package posix_test

import (
	"bytes"
	"fmt"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

const mib = 1 << 20

func seek(t *testing.T, f *os.File, from int64, whence int) int64 {
	t.Helper()
	at, err := unix.Seek(fd(f), from, whence)
	must(t, err)
	return at
}

func TestSeekFindsDataAndHolesBeforeAndAfterAFlush(t *testing.T) {
	s := rig.NewSubject(t)
	check := func(f *os.File) {
		if at := seek(t, f, 0, unix.SEEK_DATA); at < 7*mib || at > 8*mib {
			t.Errorf("data is at 8 MiB, and SEEK_DATA gives %d", at)
		}
		if at := seek(t, f, 8*mib, unix.SEEK_HOLE); at <= 8*mib || at > 9*mib {
			t.Errorf("data ends after 8 MiB, and SEEK_HOLE gives %d", at)
		}
		want(t, "the first hole", seek(t, f, 5, unix.SEEK_HOLE), 5)
		wantErrno(t, "data in the last hole", errOf(unix.Seek(fd(f), 9*mib, unix.SEEK_DATA)), unix.ENXIO)
		wantErrno(t, "a hole at the end", errOf(unix.Seek(fd(f), 16*mib, unix.SEEK_HOLE)), unix.ENXIO)
		if blocks := fstat(t, f).Blocks; blocks == 0 || blocks*512 > mib {
			t.Errorf("one byte of data takes %d blocks", blocks)
		}
		must(t, f.Close())
	}
	f := open(t, s.Path("f"), os.O_RDWR|os.O_CREATE)
	must(t, f.Truncate(16*mib))
	writeAt(t, f, []byte("x"), 8*mib)
	check(f)
	s.Remount()
	check(open(t, s.Path("f"), os.O_RDONLY))
}

// tar and cp take a file with fewer blocks than bytes for sparse, and one with none for a hole.
func TestBlocksCoverTheData(t *testing.T) {
	s := rig.NewSubject(t)
	sizes := []int{1, 100, 5000, 3 * mib}
	for _, size := range sizes {
		s.Write(fmt.Sprint(size), bytes.Repeat([]byte("a"), size))
	}
	andAfterRemount(s, func() {
		for _, size := range sizes {
			if blocks := lstat(t, s.Path(fmt.Sprint(size))).Blocks; blocks*512 < int64(size) {
				t.Errorf("%d bytes of data take %d blocks", size, blocks)
			}
		}
	})
}

func TestFallocateGrowsPunchesAndZeroes(t *testing.T) {
	const keep = unix.FALLOC_FL_KEEP_SIZE
	s := rig.NewSubject(t)
	data := append(s.WriteRandom("f", 4*mib), make([]byte, 2*mib)...)
	f := open(t, s.Path("f"), os.O_RDWR)
	must(t, unix.Fallocate(fd(f), 0, 0, 5*mib))
	must(t, unix.Fallocate(fd(f), keep, 0, 9*mib))
	must(t, unix.Fallocate(fd(f), unix.FALLOC_FL_PUNCH_HOLE|keep, mib-1, mib+2))
	must(t, unix.Fallocate(fd(f), unix.FALLOC_FL_ZERO_RANGE|keep, 3*mib, 7))
	must(t, unix.Fallocate(fd(f), unix.FALLOC_FL_ZERO_RANGE, 4*mib-3, 2*mib+3))
	clear(data[mib-1 : 2*mib+1])
	clear(data[3*mib:][:7])
	clear(data[4*mib-3:])
	want(t, "the punched hole", seek(t, f, mib, unix.SEEK_HOLE), mib)
	must(t, f.Close())
	andAfterRemount(s, func() { s.RequireContent("f", data) })
}

func TestChangingACopyLeavesItsTwinAlone(t *testing.T) {
	s := rig.NewSubject(t)
	data := s.WriteRandom("a", 700_000)
	s.Write("rewritten", data)
	s.Sh(`cp a cut; cp a patched; cp a gone; rm gone; echo hi >rewritten
		truncate -s 1000 cut; truncate -s 700000 cut
		printf patch | dd of=patched bs=1 seek=300000 conv=notrunc status=none`)
	andAfterRemount(s, func() {
		s.RequireContent("a", data)
		s.RequireContent("rewritten", []byte("hi\n"))
		s.RequireContent("cut", append(data[:1000:1000], make([]byte, 699_000)...))
		s.RequireContent("patched", bytes.Join([][]byte{data[:300_000], data[300_005:]}, []byte("patch")))
	})
}

func TestRangeCopySeesUnflushedWritesAndMappedPages(t *testing.T) {
	s := rig.NewSubject(t)
	data := rig.Random("source", mib)
	from, to := open(t, s.Path("from"), os.O_RDWR|os.O_CREATE), open(t, s.Path("to"), os.O_RDWR|os.O_CREATE)
	writeAt(t, from, data, 0)
	writeAt(t, to, []byte("head and more"), 0)
	mapped := mmap(t, from, mib)
	copy(data[5000:], "mapped")
	copy(mapped[5000:], "mapped")
	n, err := unix.CopyFileRange(fd(from), new(int64(3)), fd(to), new(int64(4)), 2*mib, 0)
	must(t, err)
	want(t, "bytes copied", n, mib-3)
	must(t, unix.Munmap(mapped))
	s.RequireContent("to", append([]byte("head"), data[3:]...))
}

func mmap(t *testing.T, f *os.File, size int) []byte {
	t.Helper()
	mapped, err := unix.Mmap(fd(f), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	return mapped
}

func TestSharedMappingIsCoherentAndOutlivesItsDescriptor(t *testing.T) {
	s := rig.NewSubject(t)
	data := s.WriteRandom("f", mib+100)
	f, writer := open(t, s.Path("f"), os.O_RDWR), open(t, s.Path("f"), os.O_WRONLY)
	mapped := mmap(t, f, len(data))
	rig.RequireBytes(t, "the mapping", mapped, data)

	writeAt(t, writer, []byte("written"), 4090)
	copy(data[4090:], "written")
	rig.RequireBytes(t, "the mapping after a write", mapped, data)
	copy(mapped[70_000:], "stored")
	copy(data[70_000:], "stored")
	s.RequireContent("f", data)

	must(t, f.Close())
	must(t, writer.Close())
	copy(mapped[mib+90:], "after close")
	copy(data[mib+90:], "after close")
	must(t, unix.Munmap(mapped))
	andAfterRemount(s, func() { s.RequireContent("f", data) })
}

func TestAppendsFromManyWritersAllLand(t *testing.T) {
	const writers, each = 8, 200
	s := rig.NewSubject(t)
	line := func(writer, i int) string { return fmt.Sprintf("%d %0*d\n", writer, 1+i*13, i) }
	var group sync.WaitGroup
	for writer := range writers {
		f := open(t, s.Path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND)
		group.Go(func() {
			for i := range each {
				want(t, "append", errOf(f.WriteString(line(writer, i))), nil)
			}
			want(t, "close", f.Close(), nil)
		})
	}
	group.Wait()
	andAfterRemount(s, func() {
		var next [writers]int
		for got := range bytes.Lines(s.Read("log")) {
			writer := int(got[0]) % writers // '0' is a multiple of 8
			rig.RequireBytes(t, "a line", got, []byte(line(writer, next[writer])))
			next[writer]++
		}
		want(t, "lines of each writer", next, [writers]int{each, each, each, each, each, each, each, each})
	})
}

func TestDirectSyncedAndBufferedIOAgree(t *testing.T) {
	s := rig.NewSubject(t)
	data := s.WriteRandom("f", 2*mib)
	aligned, err := unix.Mmap(-1, 0, mib, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	must(t, err)
	defer func() { must(t, unix.Munmap(aligned)) }()
	reader, direct := open(t, s.Path("f"), os.O_RDONLY), open(t, s.Path("f"), os.O_RDONLY|unix.O_DIRECT)
	for i, flag := range []int{0, unix.O_DIRECT, unix.O_SYNC, unix.O_DSYNC | unix.O_DIRECT} {
		at := int64(i) * 64 << 10
		copy(aligned, rig.Random(fmt.Sprint(i), mib))
		copy(data[at:], aligned)
		writeAt(t, open(t, s.Path("f"), os.O_WRONLY|flag), aligned, at)
		rig.RequireBytes(t, "a buffered read", readAt(t, reader, len(data), 0), data)
		must(t, errOf(direct.ReadAt(aligned, 4096)))
		rig.RequireBytes(t, "a direct read", aligned, data[4096:][:mib])
	}
}

func TestLocksExcludeUntilClose(t *testing.T) {
	s := rig.NewSubject(t)
	s.Sh("touch f; ln f twin")
	a, b := open(t, s.Path("f"), os.O_RDWR), open(t, s.Path("twin"), os.O_RDWR)
	lockRange := func(f *os.File, how int, start int64) error {
		return unix.FcntlFlock(f.Fd(), how, &unix.Flock_t{Type: unix.F_WRLCK, Start: start, Len: 10})
	}
	must(t, unix.Flock(fd(a), unix.LOCK_EX))
	must(t, lockRange(a, unix.F_SETLK, 0))
	wantErrno(t, "a second flock", unix.Flock(fd(b), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
	wantErrno(t, "an overlapping range", lockRange(b, unix.F_OFD_SETLK, 9), unix.EAGAIN)
	must(t, lockRange(b, unix.F_OFD_SETLK, 10))
	must(t, a.Close())
	must(t, unix.Flock(fd(b), unix.LOCK_EX|unix.LOCK_NB))
	must(t, lockRange(b, unix.F_OFD_SETLK, 0))
}

func TestSeekFindsWhatAMappingStoredOverAHole(t *testing.T) {
	s := rig.NewSubject(t)
	for name, flags := range map[string]int{"opened": 0, "created": os.O_EXCL} {
		f := open(t, s.Path(name), os.O_RDWR|os.O_CREATE|flags)
		must(t, f.Truncate(16*mib))
		mapped, err := unix.Mmap(fd(f), 0, 16*mib, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		mapped[8*mib] = 1
		if at, err := unix.Seek(fd(f), 0, unix.SEEK_DATA); err != nil || at > 8*mib {
			t.Errorf("%s: data is at 8 MiB, and SEEK_DATA gives %d, %v", name, at, err)
		}
		mapped[12*mib] = 1
		if at := seek(t, f, 12*mib, unix.SEEK_HOLE); at == 12*mib {
			t.Errorf("%s: SEEK_HOLE stops at data", name)
		}
		must(t, unix.Munmap(mapped))
	}
}
