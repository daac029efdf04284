package cas

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/disk/disktest"
)

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func seededBytes(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b) // it cannot fail
	return b
}

var (
	shelved   = seededBytes(0, 10_000)
	shelvedID = DigestOf(shelved)
)

func hostShelf(t testing.TB, path string) *LocalShelf {
	t.Helper()
	root, err := disk.Open(path, disk.Fsync)
	noError(t, err)
	s := OpenLocalShelf(root)
	t.Cleanup(func() { noError(t, s.Close()) })
	return s
}

// holds reports why s does not hold exactly content.
func holds(s *LocalShelf, content []byte) error {
	got := make([]byte, len(content)+1)
	n, err := s.ReadAt(DigestOf(content), got, 0)
	if !errors.Is(err, io.EOF) || !bytes.Equal(got[:n], content) {
		return errors.Join(fmt.Errorf("read %d bytes that are not the pack", n), err)
	}
	return nil
}

func temporaries(t testing.TB, s *LocalShelf) (n int) {
	t.Helper()
	noError(t, s.walk(func(_ disk.Dir, _, name string, _ disk.Info) error {
		if strings.HasPrefix(name, tempPrefix) {
			n++
		}
		return nil
	}))
	return n
}

func TestAdoptLinksHealsAndCanBeRepeated(t *testing.T) {
	path := t.TempDir()
	s := hostShelf(t, path)
	noError(t, s.Put(shelved, shelvedID))
	public := filepath.Join(path, shardName(shelvedID), shelvedID.String())
	noError(t, os.WriteFile(public, []byte("rot"), 0o600))
	if holds(s, shelved) == nil { // and now the damaged file is open
		t.Fatal("the damage is not seen")
	}
	noError(t, disk.WriteFile(s.root, "open", shelved))
	for range 2 {
		noError(t, s.Adopt(s.root, "open", shelvedID))
		noError(t, holds(s, shelved))
	}
	source, err := os.Stat(filepath.Join(path, "open"))
	noError(t, err)
	if got, err := os.Stat(public); err != nil || !os.SameFile(got, source) || temporaries(t, s) != 0 {
		t.Errorf("the pack is not the only other link of its source: %v", err)
	}
}

func TestAdoptCopiesFromAnotherFilesystem(t *testing.T) {
	s, other := OpenLocalShelf(disktest.New().Root()), disktest.New().Root()
	noError(t, disk.WriteFile(other, "open", shelved))
	noError(t, s.Adopt(other, "open", shelvedID))
	noError(t, holds(s, shelved))
}

func TestReadRefusesWhatIsNotARegularFile(t *testing.T) {
	path := t.TempDir()
	s, public := hostShelf(t, path), filepath.Join(path, shardName(shelvedID), shelvedID.String())
	noError(t, s.Put(shelved, shelvedID))
	noError(t, os.Rename(public, public+".moved"))
	noError(t, os.Symlink(public+".moved", public))
	if err := holds(s, shelved); !errors.Is(err, syscall.ELOOP) {
		t.Errorf("a symlink gave %v", err)
	}
	noError(t, errors.Join(os.Remove(public), syscall.Mkfifo(public, 0o600)))
	if err := holds(s, shelved); !errors.Is(err, ErrNotRegular) {
		t.Errorf("a FIFO gave %v", err)
	}
}

func TestRemoveIsDurableAndBeatsAnOpenUnderWay(t *testing.T) {
	d, rng := disktest.New(), rand.New(rand.NewPCG(1, 1))
	s := OpenLocalShelf(d.Root())
	noError(t, s.Remove(shelvedID))
	noError(t, s.Put(shelved, shelvedID))
	d.SetHook(func(op disktest.Op, _ string) error {
		if op == disktest.OpStat { // the reader has opened the file, and not yet kept it
			noError(t, s.Remove(shelvedID))
		}
		return nil
	})
	noError(t, holds(s, shelved))
	d.SetHook(nil)
	for range 20 {
		if err := holds(s, shelved); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("got %v", err)
		}
		s = OpenLocalShelf(d.PowerCut(rng).Root())
	}
}

func TestOpenFilesAreBoundedAndSafeBesideChanges(t *testing.T) {
	d := disktest.New()
	s := OpenLocalShelf(d.Root())
	var wg sync.WaitGroup
	for w := range 4 {
		wg.Go(func() {
			for i := range 2000 {
				content := fmt.Append(nil, i*(w+1)%(3*maxOpenPacks))
				// One goroutine makes all the changes, since a Put whose pack is removed under it fails.
				if w == 1 {
					removed := DigestOf(fmt.Append(nil, i/4%(3*maxOpenPacks)))
					if err := errors.Join(s.Remove(removed), s.Put(content, DigestOf(content))); err != nil {
						t.Error(err)
					}
				}
				if err := holds(s, content); err != nil && !errors.Is(err, fs.ErrNotExist) {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	kept := d.Handles() - 1
	if noError(t, s.Close()); kept == 0 || kept > maxOpenPacks || d.Handles() != 0 {
		t.Errorf("kept %d files open, and %d after Close", kept, d.Handles())
	}
}

func TestListShowsOnlyPacksAndSweepSparesRecentTemporaries(t *testing.T) {
	s := OpenLocalShelf(disktest.New().Root())
	noError(t, s.Put(shelved, shelvedID))
	shard, err := s.root.Sub(shardName(shelvedID))
	noError(t, err)
	for _, name := range []string{tempPrefix + "x", "notes", DigestOf(nil).String(), strings.ToUpper(shelvedID.String())} {
		noError(t, errors.Join(disk.WriteFile(shard, name, nil), disk.WriteFile(s.root, name, nil)))
	}
	got := map[Digest]int64{}
	noError(t, s.List(func(id Digest, size int64) error { got[id] += size + 1; return nil }))
	if !maps.Equal(got, map[Digest]int64{shelvedID: int64(len(shelved)) + 1}) {
		t.Errorf("listed %v", got)
	}
	if noError(t, s.SweepTemporaries()); temporaries(t, s) != 1 {
		t.Error("a recent temporary was swept")
	}
	if noError(t, s.sweep(time.Now().Add(time.Minute))); temporaries(t, s) != 0 {
		t.Error("an old temporary was spared")
	}
	noError(t, holds(s, shelved))
}
