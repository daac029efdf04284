package remote_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/qssfs/qssfs/internal/servers"
	"github.com/qssfs/qssfs/tests/rig"
)

// load writes, syncs and deletes files from several threads, and remembers which
// were acknowledged.
type load struct {
	mu      sync.Mutex
	synced  map[string][]byte
	names   atomic.Uint64
	acks    atomic.Int64
	stopped atomic.Bool
	workers sync.WaitGroup
	errs    []error
}

// popular is stored and deleted again and again, so that writes match dying blocks.
var popular = rig.Random("popular", 2<<20)

func (l *load) start(m *rig.Mount) {
	l.stopped.Store(false)
	m.Sub("load")
	for range 3 {
		l.workers.Go(func() {
			var err error
			for err == nil && !l.stopped.Load() {
				err = l.step(m)
			}
			l.mu.Lock()
			defer l.mu.Unlock()
			l.errs = append(l.errs, err)
		})
	}
}

func (l *load) step(m *rig.Mount) error {
	n := l.names.Add(1)
	rng, name := rand.New(rand.NewPCG(*seed, n)), fmt.Sprint("load/", n)
	data := popular[:1+rng.IntN(1<<(8+rng.IntN(14)))]
	if rng.IntN(3) > 0 {
		data = rig.Random(name, len(data))
	}
	// A file that this process had open would be flushed by each program it starts,
	// which waits for as long as the daemon does.
	dd := exec.Command("dd", "of="+m.Path(name), "bs=128K", "conv=fsync", "status=none")
	dd.Stdin = bytes.NewReader(data)
	if said, err := dd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, said)
	}
	l.acks.Add(1)
	l.mu.Lock()
	if l.synced == nil {
		l.synced = map[string][]byte{}
	}
	l.synced[name] = data
	victim := fmt.Sprint("load/", n-rng.Uint64N(min(n, 40)))
	_, doomed := l.synced[victim]
	delete(l.synced, victim)
	l.mu.Unlock()
	if !doomed {
		return nil
	}
	return os.Remove(m.Path(victim))
}

// await returns once some more files have been acknowledged.
func (l *load) await(t *testing.T, files int64) {
	t.Helper()
	want := l.acks.Load() + files
	within(t, time.Minute, "writes go on", func() bool { return l.acks.Load() >= want })
}

func (l *load) stop() error {
	l.stopped.Store(true)
	l.workers.Wait()
	defer func() { l.errs = nil }()
	return errors.Join(l.errs...)
}

func (l *load) require(m *rig.Mount) {
	for name, want := range l.synced {
		m.RequireContent(name, want)
	}
}

func TestSyncedFilesSurviveTheLossOfTheMachine(t *testing.T) {
	c, l, rng := newCluster(t), new(load), rand.New(rand.NewPCG(*seed, 0))
	m := c.mount()
	for round := range *losses {
		l.start(m)
		l.await(t, 3)
		collecting := m.Command(t.Context(), "gc", m.Dir)
		rig.Must(t, collecting.Start())
		time.Sleep(time.Duration(rng.IntN(700)) * time.Millisecond)
		m.Kill()
		_, _ = l.stop(), collecting.Wait() // they fail with the daemon
		m.Abandon()
		rig.Must(t, os.RemoveAll(m.Store))
		m.Mount()
		l.require(m)
		m.Check()
		t.Logf("loss %d: %d files synced so far, %d of them kept", round+1, l.acks.Load(), len(l.synced))
	}

	// What the lost machines uploaded and never recorded goes too.
	rig.Must(t, os.RemoveAll(m.Path("load")))
	m.Remount()
	m.Run("gc", m.Dir)
	if data := c.dataPacks(); data > 0 {
		t.Errorf("%d packs of data are left", data)
	}
}

func TestClosedFilesSurviveAKillWithNoWaitForTheLease(t *testing.T) {
	c := newCluster(t)
	c.settings = `lease_time = "1h"`
	m := c.mount()
	c.toPacks.Down.Store(true)
	want := m.WriteRandom("b/closed", 1<<20)
	m.Kill()
	c.toPacks.Down.Store(false)
	m.Mount()
	m.Unmount()
	next := c.mount()
	next.RequireContent("b/closed", want)
	next.Check()
}

func TestSecondWriterIsRefused(t *testing.T) {
	c := newCluster(t)
	c.settings = `lease_time = "5s"`
	first, second := c.mount(), c.prepare()
	requireRefusal(t, second, fmt.Sprintf("(pid %d, %s)", first.Process().Pid, first.Store), "mount", second.Store, second.Dir)
	rig.Must(t, writeSynced(first.Sub("b").Path("f"), popular))
}

func TestPausedWriterCanHarmNothingAfterATakeover(t *testing.T) {
	c, l := newCluster(t), new(load)
	old := c.mount()
	l.start(old)
	l.await(t, 10)
	l.stopped.Store(true)
	resume := pause(t, old)

	next := c.mount()
	want := rig.Random("next", 3<<20)
	rig.Must(t, writeSynced(next.Sub("b").Path("f"), want))
	resume()
	_ = l.stop() // whatever was under way
	old.Try("gc", old.Dir)
	if err := errors.Join(os.MkdirAll(old.Path("b"), 0o755), writeSynced(old.Path("b/f"), popular)); err == nil {
		t.Error("the old writer acknowledged a write")
	}
	old.Kill()
	next.Check()
	next.Unmount()

	old.Mount() // with its stale journal
	old.RequireContent("b/f", want)
	l.require(old)
	old.Check()
}

func TestWritesGoOnAcrossARestartOfEachServer(t *testing.T) {
	c, l := newCluster(t), new(load)
	m := c.mount()
	l.start(m)
	for _, server := range []*servers.Server{c.db.Server, c.bucket.Server} {
		l.await(t, 10)
		server.Crash()
		server.Start(t)
	}
	l.await(t, 10)
	rig.Must(t, l.stop())
	lose(t, m)
	m.Mount()
	l.require(m)
	m.Check()
}

func TestLongOutageGivesEIOAndThenWorkResumes(t *testing.T) {
	c := newCluster(t)
	c.settings += "\noutage_timeout = \"2s\""
	m := c.mount()
	dir := m.Sub("b")
	for name, down := range map[string]*atomic.Bool{"db": &c.toDB.Down, "packs": &c.toPacks.Down} {
		down.Store(true)
		closed := dir.WriteRandom("closed-"+name, 1<<20)
		for range 2 { // the second is refused sooner
			if err := writeSynced(dir.Path("refused"), rig.Random(name, 1<<20)); !errors.Is(err, syscall.EIO) {
				t.Fatalf("without %s: %v", name, err)
			}
		}
		down.Store(false)
		within(t, time.Minute, "work resumes", func() bool { return writeSynced(dir.Path("after"), popular) == nil })
		lose(t, m)
		m.Mount()
		dir.RequireContent("closed-"+name, closed)
	}
	m.Check()
}

func TestEitherHalfWorksAlone(t *testing.T) {
	for _, half := range []func(*cluster) string{(*cluster).metadataConfig, (*cluster).packsConfig} {
		m := rig.New(t, rig.Options{Config: half(newCluster(t))})
		want := m.WriteRandom("b/f", 3<<20)
		m.Kill()
		m.Mount()
		m.Remount()
		m.RequireContent("b/f", want)
	}
}

func TestOtherBackendsThanTheStoresAreRefused(t *testing.T) {
	c, other := newCluster(t), newCluster(t)
	remote, embedded := c.mount(), rig.New(t)
	want := remote.WriteRandom("b/f", 1<<20)
	remote.Unmount()
	embedded.Unmount()
	refused := func(m *rig.Mount, config, why string) {
		t.Helper()
		m.Configure(config)
		requireRefusal(t, m, why, "mount", m.Store, m.Dir)
	}
	refused(embedded, c.metadataConfig(), "keeps its metadata in")
	refused(embedded, other.packsConfig(), "keeps its packs in")
	embedded.Configure("")
	refused(remote, c.packsConfig(), "keeps its metadata in")
	requireRefusal(t, remote, "keeps its metadata in", "check", "--repair", remote.Store)
	refused(remote, c.metadataConfig(), "keeps its packs in")
	refused(remote, other.config(), "holds no store")
	refused(remote, c.metadataConfig()+other.packsConfig(), "none of the packs")
	refused(c.prepare(), c.metadataConfig(), "none of the packs")
	refused(c.prepare(), other.metadataConfig()+c.packsConfig(), "packs")
	other.mount().Unmount()
	refused(remote, other.config(), "belongs to another")

	if _, err := os.Stat(remote.Store + "/db"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a database was made: %v", err)
	}
	remote.Configure(c.config())
	remote.Mount()
	remote.RequireContent("b/f", want)
}

func TestRoundTripsDoNotGrowWithFiles(t *testing.T) {
	const files = 1000
	c := newCluster(t)
	c.settings = `lease_time = "1h"`
	m := c.mount()
	count := func(work string, do func()) {
		db, packs, start := c.toDB.Trips.Load(), c.toPacks.Trips.Load(), time.Now()
		do()
		db, packs = c.toDB.Trips.Load()-db, c.toPacks.Trips.Load()-packs
		t.Logf("%s: %d round trips to PostgreSQL, %d to S3", work, db, packs)
		if commits := int64(time.Since(start)/time.Second) * 4; db+packs > files/10+commits {
			t.Errorf("%s: too many for %d files", work, files)
		}
		m.Remount()
	}
	name := func(i int) string { return fmt.Sprintf("b/%d/%d", i/20, i) }
	count("write", func() {
		for i := range files {
			m.WriteRandom(name(i), 8<<10)
		}
		rig.Must(t, writeSynced(m.Path("b/last"), nil))
	})
	count("read", func() {
		for i := range files {
			m.RequireContent(name(i), rig.Random(name(i), 8<<10))
		}
	})
	count("delete", func() { rig.Must(t, os.RemoveAll(m.Path("b"))) })
}
