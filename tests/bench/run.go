package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

type target struct {
	name, dir      string
	remount, reset string // shell commands, or empty
}

// A scenario is steps that build on each other, starting from a reset target.
type scenario struct {
	wide  bool
	steps []step
}

type step struct {
	row    string // empty for a step that only prepares the next
	reads  bool   // so it starts cold, and later steps can do without it
	source string // what it copies from, which is read into the page cache first
	work   work
	verify work // untimed; a fast wrong answer is no result
}

type work func(place) error

// place is what work knows. A shell script has it as $DIR, $TREE, $RANDOM_FILE and $SIZE.
type place struct {
	dir    string // where to work; empty when the scenario starts
	tree   string
	random string // a file of size random bytes, new in each repeat
	size   int64
}

func shell(script string) work {
	return func(p place) error {
		cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
		cmd.Env = append(os.Environ(), "DIR="+p.dir, "TREE="+p.tree, "RANDOM_FILE="+p.random, fmt.Sprint("SIZE=", p.size))
		cmd.Stderr = os.Stderr // and its output goes to /dev/null
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", script, err)
		}
		return nil
	}
}

type bench struct {
	place
	targets    []target
	selected   *regexp.Regexp
	dropCaches bool
	results    *results
}

// run takes the targets in turn for each scenario, and starts with another in
// each repeat, so that a change in the machine's load favours none.
func (b *bench) run(scenarios []scenario, repeats int) (err error) {
	scratch, err := os.MkdirTemp("", "bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	b.random = filepath.Join(scratch, "random")

	for repeat := range repeats {
		if err := b.renewRandom(); err != nil {
			return err
		}
		for _, s := range scenarios {
			for i := range b.targets {
				t := b.targets[(i+repeat)%len(b.targets)]
				if err := b.play(s, t, repeat == 0); err != nil {
					return fmt.Errorf("%s: %w", t.name, err)
				}
			}
		}
	}
	if len(b.results.Rows) == 0 {
		return fmt.Errorf("no row matches %q", b.selected)
	}
	return nil
}

func (b *bench) renewRandom() error {
	f, err := os.Create(b.random)
	if err != nil {
		return err
	}
	_, err = io.CopyN(f, rand.Reader, b.size)
	return errors.Join(err, f.Close())
}

func (b *bench) wanted(s step) bool { return s.row != "" && b.selected.MatchString(s.row) }

func (b *bench) play(s scenario, t target, verify bool) error {
	if !slices.ContainsFunc(s.steps, b.wanted) {
		return nil
	}
	p := b.place
	err := shell(t.reset)(p)
	if err != nil {
		return err
	}
	if p.dir, err = os.MkdirTemp(t.dir, "bench-"); err != nil {
		return err
	}
	for i, next := range s.steps {
		switch {
		case b.wanted(next):
			var seconds float64
			if seconds, err = b.time(next, t, p); err == nil {
				log.Printf("%8.3f s  %-12s %s", seconds, t.name, next.row)
				b.results.add(next.row, s.wide, t.name, seconds)
			}
			if err == nil && verify && next.verify != nil {
				err = next.verify(p)
			}
		case !next.reads && slices.ContainsFunc(s.steps[i:], b.wanted):
			err = next.work(p)
		}
		if err != nil {
			break
		}
	}
	return errors.Join(err, os.RemoveAll(p.dir))
}

func (b *bench) time(s step, t target, p place) (seconds float64, err error) {
	if s.reads {
		err = b.chill(t, p)
	} else if s.source != "" {
		err = shell(`find "` + s.source + `" -type f -exec cat {} +`)(p)
	}
	if err != nil {
		return 0, err
	}
	unix.Sync()
	start := time.Now()
	err = s.work(p)
	if !s.reads {
		unix.Sync()
	}
	return time.Since(start).Seconds(), err
}

// chill empties the target's caches and the host's, but for the programs that will read.
func (b *bench) chill(t target, p place) error {
	if err := shell(t.remount)(p); err != nil || !b.dropCaches {
		return err
	}
	unix.Sync()
	if err := os.WriteFile("/proc/sys/vm/drop_caches", []byte("3"), 0); err != nil {
		return fmt.Errorf("%w; run as root or give -warm", err)
	}
	return shell(`cat "$(type -P find)"; find /dev/null`)(p)
}
