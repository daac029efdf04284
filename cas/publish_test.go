package cas

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/disk/disktest"
)

// spyDir tells before of each Stat and Open, here and in subdirectories.
type spyDir struct {
	disk.Dir
	before func(op, name string)
}

func (d spyDir) Sub(name string) (disk.Dir, error) {
	sub, err := d.Dir.Sub(name)
	return spyDir{sub, d.before}, err
}

func (d spyDir) Stat(name string) (disk.Info, error) {
	d.before("stat", name)
	return d.Dir.Stat(name)
}

func (d spyDir) Open(name string, flag int) (disk.File, error) {
	d.before("open", name)
	return d.Dir.Open(name, flag)
}

// contest is a shelf on the host, where a rival acts just before chosen calls
// on the public name of shelved: "stat 1" is the comparison of identities, and
// "open n" the nth attempt to hash.
type contest struct {
	*LocalShelf
	t            *testing.T
	path, public string
	calls        map[string]int
	moves        map[string]func()
}

func newContest(t *testing.T) *contest {
	c := &contest{t: t, path: filepath.Join(t.TempDir(), "packs"), calls: map[string]int{}, moves: map[string]func(){}}
	c.public = filepath.Join(c.path, shardName(shelvedID), shelvedID.String())
	noError(t, os.Mkdir(c.path, 0o700))
	c.LocalShelf = hostShelf(t, c.path)
	c.root = spyDir{c.root, func(op, name string) {
		if name == shelvedID.String() {
			c.calls[op]++
			if move := c.moves[fmt.Sprint(op, " ", c.calls[op])]; move != nil {
				move()
			}
		}
	}}
	return c
}

// replace returns a move that puts what create makes under the public name.
func (c *contest) replace(create func(path string) error) func() {
	return func() { noError(c.t, errors.Join(create(c.public+".rival"), os.Rename(c.public+".rival", c.public))) }
}

func (c *contest) publishes(content []byte) func() {
	return c.replace(func(path string) error { return os.WriteFile(path, content, 0o600) })
}

func (c *contest) unsettle(looks int) {
	c.moves["stat 1"] = c.publishes(shelved)
	for n := range looks {
		c.moves[fmt.Sprint("open ", n+1)] = c.publishes(shelved)
	}
}

func (c *contest) requirePut(want error, opens int) {
	c.t.Helper()
	if err := c.Put(shelved, shelvedID); !errors.Is(err, want) || c.calls["open"] != opens {
		c.t.Fatalf("got %v after %d opens, want %v after %d", err, c.calls["open"], want, opens)
	}
	if temporaries(c.t, c.LocalShelf) > 0 || want != nil && len(c.verified.files) > 0 {
		c.t.Fatal("the put left a temporary or a cache entry")
	}
}

func TestPutRefusesWrongOrOversizedContent(t *testing.T) {
	s := OpenLocalShelf(disktest.New().Root())
	if err := s.Put(shelved[1:], shelvedID); !errors.Is(err, ErrWrongDigest) {
		t.Errorf("wrong content gave %v", err)
	}
	if err := s.Put(make([]byte, MaxObjectBytes+1), shelvedID); !errors.Is(err, ErrTooLarge) {
		t.Errorf("oversized content gave %v", err)
	}
	if names, err := s.root.List(); err != nil || len(names) > 0 {
		t.Errorf("left %v, %v", names, err)
	}
}

func TestUncontestedPutHashesNothingAgain(t *testing.T) {
	c := newContest(t)
	c.requirePut(nil, 0)
	noError(t, holds(c.LocalShelf, shelved))
}

func TestThreeUnstableLooksThenSuccessWhereOneLookFails(t *testing.T) {
	c := newContest(t)
	c.unsettle(3)
	c.requirePut(nil, 4)

	shard, err := c.root.Sub(shardName(shelvedID))
	noError(t, err)
	if noError(t, c.acceptRival(shard, shelvedID, 1)); c.calls["open"] != 4 {
		t.Error("a verified file was hashed again")
	}
	c.publishes(shelved)()
	c.moves["open 5"] = c.publishes(shelved)
	if err := c.acceptRival(shard, shelvedID, 1); !errors.Is(err, syscall.ESTALE) {
		t.Errorf("one look gave %v", err)
	}
	noError(t, shard.Close())
}

func TestStableWrongContentCostsOneHash(t *testing.T) {
	for _, wrong := range [][]byte{seededBytes(1, len(shelved)), shelved[:100], nil} {
		c := newContest(t)
		c.moves["stat 1"] = c.publishes(wrong)
		c.requirePut(ErrWrongDigest, 1)
	}
}

func TestFileThatChangesUnderTheReadIsLookedAtAgain(t *testing.T) {
	c := newContest(t)
	c.moves["stat 1"], c.moves["stat 3"] = c.publishes(shelved[:100]), c.publishes(shelved)
	c.requirePut(nil, 2)
}

func TestEndlessChangeCostsExactly32Looks(t *testing.T) {
	c := newContest(t)
	c.unsettle(100)
	c.requirePut(syscall.ESTALE, 32)
}

func TestNoLookAdmitsOrWaitsOnASymlinkOrFIFO(t *testing.T) {
	right := filepath.Join(t.TempDir(), "right")
	noError(t, os.WriteFile(right, shelved, 0o600))
	for _, create := range []func(string) error{
		func(path string) error { return os.Symlink(right, path) },
		func(path string) error { return syscall.Mkfifo(path, 0o600) },
	} {
		for opens, when := range []string{"stat 1", "open 1"} {
			c := newContest(t)
			c.unsettle(0)
			c.moves[when] = c.replace(create)
			c.requirePut(ErrNotRegular, opens)
		}
	}
}

func TestSwappedDirectoryFailsThePut(t *testing.T) {
	for _, swapped := range []string{"", shardName(shelvedID)} {
		c := newContest(t)
		c.unsettle(0)
		c.moves["open 1"] = func() {
			path := filepath.Join(c.path, swapped)
			noError(t, errors.Join(os.Rename(path, path+".old"), os.Mkdir(path, 0o700)))
		}
		c.requirePut(ErrSwapped, 1)
	}
}

func TestPutIsWholeOrAbsentWhicheverCallFails(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for n := 1; n < 40; n++ {
		d := disktest.New()
		s, fail := OpenLocalShelf(d.Root()), disktest.FailAt(n, syscall.EIO)
		if n%2 == 0 { // a rival made the shard, and has not flushed it
			noError(t, s.root.Mkdir(shardName(shelvedID)))
		}
		cut := func(mayBeAbsent bool) {
			for range 10 {
				if err := holds(OpenLocalShelf(d.PowerCut(rng).Root()), shelved); !mayBeAbsent || !errors.Is(err, fs.ErrNotExist) {
					noError(t, err)
				}
			}
		}
		d.SetHook(func(op disktest.Op, path string) error { cut(true); return fail(op, path) })
		err := s.Put(shelved, shelvedID)
		d.SetHook(nil)
		if cut(err != nil); temporaries(t, s) > 0 || d.Handles() != 1 || n > 30 && err != nil {
			t.Fatalf("call %d: %v, and a temporary or %d handles are left", n, err, d.Handles())
		}
	}
}

func TestFullDiskInAFlushIsNotTriedAgain(t *testing.T) {
	for n := 1; ; n++ {
		d, fail := disktest.New(), disktest.FailAt(n, syscall.ENOSPC)
		flushes := 0
		d.SetHook(func(op disktest.Op, path string) error {
			if op != disktest.OpSync && op != disktest.OpSyncDir {
				return nil
			}
			flushes++
			return fail(op, path)
		})
		s := OpenLocalShelf(d.Root())
		err := errors.Join(s.Put(shelved, shelvedID), s.Remove(shelvedID))
		if (err == nil) != (flushes < n) || disk.IsFull(err) {
			t.Fatalf("failing flush %d of %d gave %v", n, flushes, err)
		}
		if err == nil {
			return
		}
	}
}

const rivalWriters, rivalRounds = 8, 20

func roundContent(round byte) []byte { return seededBytes(round, 300<<10) }

func TestWritersOnTwoShelvesConverge(t *testing.T) {
	path := t.TempDir()
	shelves := []*LocalShelf{hostShelf(t, path), hostShelf(t, path)}
	for round := range byte(rivalRounds) {
		content, start := roundContent(round), make(chan struct{})
		var wg sync.WaitGroup
		for w := range rivalWriters {
			wg.Go(func() {
				<-start
				if err := errors.Join(shelves[w%2].Put(content, DigestOf(content)), holds(shelves[w%2], content)); err != nil {
					t.Error(err)
				}
			})
		}
		close(start)
		wg.Wait()
	}
	if n := temporaries(t, shelves[0]); n > 0 {
		t.Errorf("%d temporaries are left", n)
	}
}

// A child puts the round that its standard input names, and echoes the number.
func TestWritersInSeparateProcessesConverge(t *testing.T) {
	const variable = "QSSFS_TEST_SHELF"
	round := []byte{0}
	if path := os.Getenv(variable); path != "" {
		s := hostShelf(t, path)
		for range rivalRounds {
			_, err := os.Stdin.Read(round)
			content := roundContent(round[0])
			noError(t, errors.Join(err, s.Put(content, DigestOf(content))))
			_, err = os.Stdout.Write(round)
			noError(t, err)
		}
		return
	}
	path := t.TempDir()
	s := hostShelf(t, path)
	var inputs []io.Writer
	var outputs []io.Reader
	for range rivalWriters {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), variable+"="+path)
		in, inErr := child.StdinPipe()
		out, outErr := child.StdoutPipe()
		noError(t, errors.Join(inErr, outErr, child.Start()))
		t.Cleanup(func() { noError(t, errors.Join(in.Close(), child.Wait())) })
		inputs, outputs = append(inputs, in), append(outputs, out)
	}
	for n := range byte(rivalRounds) {
		_, err := io.MultiWriter(inputs...).Write([]byte{n})
		noError(t, err)
		for _, out := range outputs {
			if _, err := io.ReadFull(out, round); err != nil || round[0] != n {
				said, _ := io.ReadAll(out)
				t.Fatalf("round %d: %v: %s", n, err, said)
			}
		}
		noError(t, holds(s, roundContent(n)))
	}
	if n := temporaries(t, s); n > 0 {
		t.Errorf("%d temporaries are left", n)
	}
}
