// Package soak_test keeps every front end busy on one store, kills the daemon
// again and again, and compares the store with what it acknowledged. For an hour:
//
//	go test ./tests/soak -v -timeout 0 -duration 1h -kill-every 3m -fsx /path/to/fsx
package soak_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/qssfs/qssfs/tests/rig"
)

var (
	duration   = flag.Duration("duration", 10*time.Second, "how long the soak runs")
	killEvery  = flag.Duration("kill-every", 3*time.Second, "the mean time that a daemon serves before it is killed")
	rest       = flag.Float64("rest", 5, "after each step a worker rests this many `times` as long as the step took")
	raceDaemon = flag.Bool("race-daemon", false, "build the daemon with -race")
	fsx        = flag.String("fsx", "", "also run xfstests' fsx from this `path`")
)

const (
	secret = "soak-secret"
	config = `
s3 = { port = 0, access_key = "soak", secret_key = "` + secret + `" }
resp = { port = 0, admin_password = "` + secret + `" }
metrics = { port = 0 }
`
)

type soak struct {
	*rig.Mount
	t       *testing.T
	writers []*writer
	workers []*worker
	servers map[string]string // addresses, which change with each daemon
	gauges  gauges
}

func TestNothingAcknowledgedIsLostAndNothingGrows(t *testing.T) {
	if deadline, ok := t.Deadline(); ok && time.Until(deadline) < *duration*5/4 {
		t.Fatal("the test would time out; give -timeout 0")
	}
	s := &soak{Mount: rig.Prepare(t, rig.Options{Config: config, Long: true}), t: t}
	if *raceDaemon {
		s.Binary = filepath.Join(s.Home, "qssfs")
		rig.Must(t, run(exec.Command("go", "build", "-race", "-buildvcs=false", "-o", s.Binary, "../../cmd/qssfs")))
		s.Env = []string{"GORACE=halt_on_error=1"}
	}
	defer s.reportLog()
	s.start()
	empty := s.Used()
	s.Unmount()
	s.start()
	s.hire()
	t.Chdir(t.TempDir()) // rsync fails if its directory goes, as one in a checkout may

	scrubHadTime := false
	for began, kills := time.Now(), 1; time.Since(began) < *duration; kills++ {
		life := min(*killEvery/2+rand.N(*killEvery), max(*duration-time.Since(began), time.Second))
		if kills%2 == 0 { // the other daemons go straight on from their recovery
			s.Unmount()
			s.makeScrubDue()
			s.start()
			scrubHadTime = scrubHadTime || life > scrubStarts
		}
		s.workUntilKilled(life)
		s.start()
		names := s.compare()
		s.Check()
		t.Logf("%v: kill %d; %d names and snapshots are right; %v", time.Since(began).Round(time.Second), kills, names, s.gauges.latest())
	}
	for _, w := range s.workers {
		rig.Must(t, w.step()) // each has worked at least once, and still can
		t.Logf("%s: %d steps, the longest %v", w.name, w.steps, w.longest.Round(time.Millisecond))
	}
	s.Unmount()
	s.Check()
	s.start()
	s.compare()
	s.gauges.requireFlat(t)
	if t.Logf("the scrub read %.0f MiB", s.gauges.scrubbed()/(1<<20)); scrubHadTime && s.gauges.scrubbed() == 0 {
		t.Error("the scrub never ran")
	}

	full := s.Used()
	s.deleteEverything()
	left := s.Used()
	t.Logf("the store took %d KiB, then %d KiB; an empty one takes %d KiB", full>>10, left>>10, empty>>10)
	if left > empty+32<<20 {
		t.Error("deleting everything did not give the room back")
	}
}

// reportLog shows what matters in a log that is too long to show.
func (s *soak) reportLog() {
	log := s.Log()
	for _, line := range regexp.MustCompile(`.*level=(WARN|ERROR).*`).FindAllString(log, 20) {
		s.t.Log("the daemon said: ", line)
	}
	if at := regexp.MustCompile(`DATA RACE|panic|fatal error`).FindStringIndex(log); at != nil {
		s.t.Errorf("the daemon broke down: %.8000s", log[at[0]:])
	}
}

// start mounts the store, learns from the log where its servers listen, and has the
// writers connect to them.
func (s *soak) start() {
	s.t.Helper()
	earlier := len(s.Log())
	s.Mount.Mount()
	serving := regexp.MustCompile(`serving (S3|RESP|metrics)\b.*?(127\.0\.0\.1:\d+).*\n`)
	for s.servers = map[string]string{}; len(s.servers) < 3; time.Sleep(10 * time.Millisecond) {
		if !s.Running() {
			s.t.Fatal("the daemon ended as it started: ", s.Wait())
		}
		for _, match := range serving.FindAllStringSubmatch(s.Log()[earlier:], -1) {
			s.servers[match[1]] = match[2]
		}
	}
	for _, w := range s.writers {
		rig.Must(s.t, w.resume())
	}
}

// A worker repeats one step.
type worker struct {
	name    string
	step    func() error
	steps   int
	longest time.Duration
}

// work goes on until the daemon is to be killed. From then on a step may fail, but
// it may still not be given wrong bytes.
func (w *worker) work(alive context.Context) error {
	for alive.Err() == nil {
		began := time.Now()
		err := w.step()
		took := time.Since(began)
		w.longest = max(w.longest, took)
		if errors.Is(err, errWrong) || err != nil && alive.Err() == nil {
			return fmt.Errorf("%s: %w", w.name, err)
		} else if err == nil {
			w.steps++
		}
		select {
		case <-alive.Done():
		case <-time.After(time.Duration(float64(took) * *rest)):
		}
	}
	return nil
}

func (s *soak) hire() {
	s.writers = []*writer{s.rsyncWriter(), s.tarWriter(), s.sqliteWriter(), s.s3Writer(), s.respWriter()}
	if *fsx != "" {
		s.writers = append(s.writers, s.fsxWriter())
	}
	for _, w := range s.writers {
		s.workers = append(s.workers, &worker{name: w.bucket, step: w.step})
	}
	s.workers = append(s.workers, &worker{name: "gc and check", step: func() error {
		return s.qssfs([]string{"gc", "check"}[rand.N(2)], s.Mountpoint)
	}})
}

func (s *soak) workUntilKilled(after time.Duration) {
	alive, doom := context.WithCancel(context.Background())
	var working sync.WaitGroup
	defer working.Wait() // the dead mount stays until then, so nobody writes underneath it
	defer s.Kill()
	defer doom()
	for _, w := range s.workers {
		working.Go(func() {
			if err := w.work(alive); err != nil {
				s.t.Error(err)
			}
		})
	}
	s.gauges.newLife()
	for end := time.Now().Add(after); time.Now().Before(end); {
		time.Sleep(min(time.Second, time.Until(end)))
		if s.t.Failed() {
			s.t.FailNow()
		}
		s.gauges.sample(s)
	}
	time.Sleep(rand.N(50 * time.Millisecond))
}

// compare reads every bucket and snapshot, and returns how much it found.
func (s *soak) compare() (names int) {
	for _, w := range s.writers {
		if err := w.compare(); err != nil {
			s.t.Errorf("%s: %v", w.bucket, err)
		}
		names += len(w.files.acknowledged) + len(w.snapshots.acknowledged)
	}
	if s.t.Failed() {
		s.t.FailNow()
	}
	return names
}

func (s *soak) deleteEverything() {
	for _, w := range s.writers {
		for name := range w.snapshots.acknowledged {
			s.Run("snapshot", "delete", w.dir(), name)
		}
		rig.Must(s.t, os.RemoveAll(w.dir()))
	}
	s.Run("gc", s.Mountpoint)
}

func (s *soak) qssfs(args ...string) error { return run(s.Command(context.Background(), args...)) }

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, out[:min(len(out), 8<<10)])
	}
	return nil
}
