package posix_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

var longAgo = unix.Timespec{Sec: 1_500_000_000, Nsec: 123_456_789}

func setTimes(path string, atime, mtime unix.Timespec) error {
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{atime, mtime}, unix.AT_SYMLINK_NOFOLLOW)
}

func TestTimesKeepNanosecondsBefore1970AndAfter2038(t *testing.T) {
	s := rig.NewSubject(t)
	times := []unix.Timespec{{Sec: -2e9, Nsec: 1}, {Sec: -1, Nsec: 999_999_999}, {}, {Sec: 1 << 31, Nsec: 5}, {Sec: 15e9, Nsec: 7}}
	for i, at := range times {
		path := s.Path(fmt.Sprint(i))
		s.Write(fmt.Sprint(i), nil)
		must(t, setTimes(path, times[(i+1)%len(times)], longAgo))
		must(t, setTimes(path, unix.Timespec{Nsec: unix.UTIME_OMIT}, at))
	}
	andAfterRemount(s, func() {
		for i, at := range times {
			st := lstat(t, s.Path(fmt.Sprint(i)))
			want(t, "mtime", st.Mtim, at)
			want(t, "atime", st.Atim, times[(i+1)%len(times)])
		}
	})
}

func TestSetTimeOutlastsALateFlush(t *testing.T) {
	s := rig.NewSubject(t)
	data := rig.Random("late", 300_000)
	f := open(t, s.Path("f"), os.O_WRONLY|os.O_CREATE)
	writeAt(t, f, data, 0)
	must(t, setTimes(f.Name(), longAgo, longAgo))
	time.Sleep(1200 * time.Millisecond) // past the store's timer
	must(t, f.Close())
	andAfterRemount(s, func() {
		want(t, "mtime", lstat(t, s.Path("f")).Mtim, longAgo)
		s.RequireContent("f", data)
	})
}

func TestChangesMoveTheTimesThatPOSIXNames(t *testing.T) {
	s := rig.NewSubject(t)
	cases := []struct {
		script      string
		file, inDir string // which of mtime and ctime move
	}{
		{"echo x >>f", "mc", ""},
		{"truncate -s 1 f", "mc", ""},
		{": >f", "mc", ""},
		{"fallocate -p -l 2 f", "mc", ""},
		{"cat ../source >>f", "mc", ""}, // by copy_file_range
		{"chmod 600 f", "c", ""},
		{"touch -a f", "c", ""},
		{"ln f third", "c", "mc"},
		{"rm twin", "c", "mc"},
		{"mv twin ../moved", "c", "mc"},
		{"mkdir sub", "", "mc"},
		{"cat f; ls", "", ""},
	}
	s.Write("source", []byte("source"))
	before := map[string]unix.Stat_t{}
	for i := range cases {
		d := s.Sub(fmt.Sprint(i))
		d.Sh("echo content >f; ln f twin; touch -d @1000 f .")
		before[d.Dir], before[d.Path("f")] = lstat(t, d.Dir), lstat(t, d.Path("f"))
	}
	time.Sleep(20 * time.Millisecond) // past the kernel's coarse clock
	for i, c := range cases {
		s.Sub(fmt.Sprint(i)).Sh(c.script)
	}
	moved := func(path string) (which string) {
		st := lstat(t, path)
		if st.Mtim != before[path].Mtim {
			which += "m"
		}
		if st.Ctim != before[path].Ctim {
			which += "c"
		}
		return which
	}
	andAfterRemount(s, func() {
		for i, c := range cases {
			want(t, c.script+": the file's times", moved(s.Path(fmt.Sprint(i), "f")), c.file)
			want(t, c.script+": the directory's times", moved(s.Path(fmt.Sprint(i))), c.inDir)
		}
	})
}
