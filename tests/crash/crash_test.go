// Package crash_test kills real daemons, cuts the power to their disks and fills them.
package crash_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

var (
	kills = flag.Int("kills", 20, "kills of a working daemon; a third are followed by another during recovery")
	cuts  = flag.Int("cuts", 12, "power cuts, half on ext4 and half on xfs")
	seed  = flag.Uint64("seed", 1, "the seed of the work and of the moments")
)

// A load is writers, deleters and the collector at work on one mount.
type load struct {
	*rand.Rand
	m       *rig.Mount
	workers []*worker
	changes int64 // answered, in all rounds
}

func newLoad(m *rig.Mount) *load {
	l := &load{Rand: rand.New(rand.NewPCG(*seed, 0)), m: m}
	for i := range uint64(4) {
		l.workers = append(l.workers, &worker{
			Rand: rand.New(rand.NewPCG(*seed, i+1)), dir: m.Sub(fmt.Sprint("worker", i)).Dir,
			history: []change{{text: "start", after: files{}}},
		})
	}
	m.Remount() // which makes the directories durable
	return l
}

// runUntil calls crash in the middle of the work, a moment after a random amount
// of it, so that a slow machine tests as much. Only then may anything fail.
func (l *load) runUntil(t *testing.T, beforeCrash, crash func()) {
	t.Helper()
	crashing, announce := context.WithCancel(context.Background())
	crashed, finish := context.WithCancel(context.Background())
	var busy sync.WaitGroup
	defer func() { announce(); finish(); busy.Wait() }()
	repeat := func(step func() error) {
		busy.Go(func() {
			var err error
			for err == nil && crashed.Err() == nil {
				err = step()
			}
			if crashing.Err() == nil {
				t.Error(err)
			}
		})
	}
	for _, w := range l.workers {
		w.fsyncs = l.IntN(3) > 0
		repeat(w.step)
	}
	if l.IntN(3) > 0 {
		repeat(func() error { return l.collect(crashed) })
	}
	for goal := l.Int64N(20 << l.IntN(4)); l.answered() < goal && !t.Failed(); {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(time.Duration(l.Int64N(int64(20 * time.Millisecond))))
	beforeCrash()
	announce()
	crash()
}

// answered counts the changes of this round.
func (l *load) answered() (n int64) {
	for _, w := range l.workers {
		n += w.closed.Load()
	}
	return n
}

func (l *load) collect(ctx context.Context) error {
	cmd := l.m.Command(ctx, "gc", l.m.Dir)
	cmd.Cancel = func() error { return cmd.Process.Kill() }
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("qssfs gc: %w: %s", err, out)
	}
	return nil
}

// resume checks every worker's directory against the oldest change that has to be there.
func (l *load) resume(oldest func(*worker) int64) (err error) {
	l.changes += l.answered()
	for _, w := range l.workers {
		err = errors.Join(err, w.resume(oldest(w)))
	}
	return err
}

func TestKillsLoseNoClosedFile(t *testing.T) {
	m := rig.New(t, rig.Options{Long: true})
	l := newLoad(m)
	recovery, duringRecovery := 50*time.Millisecond, 0
	for round := 1; round <= *kills && !t.Failed(); round++ {
		l.runUntil(t, func() {}, m.Kill)
		if l.IntN(3) == 0 {
			rig.Must(t, m.Launch())
			time.Sleep(time.Duration(l.Int64N(int64(recovery))))
			m.Kill()
			m.Abandon() // a kill while mounting may leave a mount that no one has answered
			duringRecovery++
		}
		start := time.Now()
		m.Mount()
		recovery = time.Since(start)
		if err := l.resume(func(w *worker) int64 { return w.closed.Load() }); err != nil {
			t.Fatalf("after kill %d: %v", round, err)
		}
		if round%25 == 0 {
			m.Check()
		}
	}
	t.Logf("%d kills and %d more during recovery, over %d changes", *kills, duringRecovery, l.changes)
}

// cutPowerUntilLoss returns the first loss of what an fsync or the host's sync had answered for.
func cutPowerUntilLoss(t *testing.T, kind string, rounds int, options rig.Options) error {
	v := rig.NewVolume(t, kind, 4<<30)
	options.Store = v.Path("store")
	m := rig.New(t, options)
	l := newLoad(m)
	syncfs(t, v)
	for round := 1; round <= rounds && !t.Failed(); round++ {
		synced := map[*worker]int64{}
		l.runUntil(t, func() {
			if round%3 == 0 {
				for _, w := range l.workers {
					synced[w] = w.closed.Load()
				}
				syncfs(t, v)
			}
		}, func() {
			v.CutPower()
			_ = m.Daemon.Kill() // it may have died of the disk
		})
		m.Abandon()
		v.Remount()
		err := m.Start()
		if err == nil {
			err = l.resume(func(w *worker) int64 { return max(w.flushed, synced[w]) })
		}
		if err != nil {
			m.Abandon()
			return fmt.Errorf("after cut %d: %w", round, err)
		}
		if round%25 == 0 {
			m.Check()
		}
	}
	t.Logf("%d cuts over %d changes", rounds, l.changes)
	return nil
}

// syncfs is what the host's sync does to the volume.
func syncfs(t *testing.T, v *rig.Volume) {
	t.Helper()
	dir, err := os.Open(v.Dir)
	rig.Must(t, err)
	rig.Must(t, errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close()))
}

func TestPowerCutsLoseNothingFlushed(t *testing.T) {
	for _, kind := range []string{"ext4", "xfs"} {
		t.Run(kind, func(t *testing.T) {
			rig.Must(t, cutPowerUntilLoss(t, kind, *cuts/2, rig.Options{Long: true}))
		})
	}
}

func TestPowerCutsDoLoseDataThatIsOnlyBuffered(t *testing.T) {
	loss := cutPowerUntilLoss(t, "ext4", 30, rig.Options{Config: "[store]\ndurability = \"buffer\"\n", NoCheck: true})
	if loss == nil {
		t.Fatal("nothing was lost, so these cuts prove nothing")
	}
	t.Logf("%.300s", loss)
}

func TestClosedFileIsFlushedUnasked(t *testing.T) {
	v := rig.NewVolume(t, "ext4", 1<<30)
	m := rig.New(t, rig.Options{Store: v.Path("store")})
	want := m.WriteRandom("bucket/temporary", 3<<20)
	rig.Must(t, os.Rename(m.Path("bucket/temporary"), m.Path("bucket/f")))
	time.Sleep(3 * time.Second) // a second to start; ext4 commits by itself after five
	v.CutPower()
	m.Abandon()
	v.Remount()
	m.Mount()
	m.RequireContent("bucket/f", want)
}

// A daemon's thread that waits in the kernel for a page, which waits for a reply from
// that daemon, outlives kill -9 and keeps the store locked.
func TestKillEndsADaemonWhoseFileIsReadAndWritten(t *testing.T) {
	m := rig.New(t)
	data := m.WriteRandom("f", 4<<20)
	for round := range 10 {
		var busy sync.WaitGroup
		for i := range 2 {
			flags := []int{os.O_RDONLY, os.O_WRONLY}[(round+i)%2]
			f, err := os.OpenFile(m.Path("f"), flags, 0)
			rig.Must(t, err)
			move, buf := f.WriteAt, data
			if flags == os.O_RDONLY {
				move, buf = f.ReadAt, make([]byte, len(data))
			}
			busy.Go(func() {
				for err == nil {
					_, err = move(buf, 0)
					err = errors.Join(err, unix.Fstatfs(int(f.Fd()), new(unix.Statfs_t))) // the cache may outlive the daemon
				}
				_ = f.Close() // the mount is dead
			})
		}
		time.Sleep(50 * time.Millisecond)
		m.Kill()
		busy.Wait()
		m.Mount()
	}
	m.RequireContent("f", data)
}

func TestMountReplacesADeadMount(t *testing.T) {
	m := rig.New(t)
	want := m.WriteRandom("photos/a.raw", 3<<20)
	m.Kill()
	m.Mount()
	m.RequireContent("photos/a.raw", want)
	m.Write("photos/b.raw", want)
	if mounts := m.Sh(`grep -c " $1 " /proc/self/mounts`, m.Dir); mounts != "1" {
		t.Errorf("%s mounts at the mountpoint", mounts)
	}
}
