package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"testing"
)

func (r *rig) rule(bucket string, rules Rules) {
	r.t.Helper()
	r.must(r.SetRules(r.t.Context(), bucket, func(to *Rules) { *to = rules }))
}

func (r *rig) putBytes(bucket, key string, data []byte) error {
	content := r.NewContent()
	_, err := content.Write(data)
	if err == nil {
		_, err = r.Put(bucket, key, content, PutOptions{})
	}
	return errors.Join(err, content.Close())
}

// requireAdopted demands that all in a bucket, and nothing else, is in its realm and its sums.
func (r *rig) requireAdopted(bucket string) {
	r.t.Helper()
	info, err := r.BucketInfo(bucket)
	r.must(err)
	top, err := r.findIn(current{r.db}, "")
	r.must(err)
	r.must(descend(r.t.Context(), current{r.db}, top, "", func(dir string, e named) (string, error) {
		path := dir + e.name + "/"
		if strings.HasPrefix(path, bucket+"/") != (e.Realm == info.Root) {
			return "", fmt.Errorf("%s is in realm %d", path, e.Realm)
		}
		return path, nil
	}))
	if u := r.du(bucket); !info.Counted || info.Files != u.Files || info.Bytes != u.LogicalBytes {
		r.t.Fatalf("the bucket says %+v, and holds %+v", info, u)
	}
	r.requireSound()
}

func TestLockBindsFilesThatAreOpen(t *testing.T) {
	r := newRig(t)
	r.plant("b", 3)
	h := r.createFile("b/open")
	r.must(h.Write([]byte("accepted"), 0))
	r.rule("b", Rules{Locked: true})
	want := r.picture("b", true)
	r.refused(syscall.EROFS, h.Write([]byte("refused"), 0))
	r.refused(syscall.EROFS, r.Allocate(h.ino, 0, 5, Allocation{Zero: true}))
	r.must(h.Close())
	r.reopen()
	r.refused(syscall.EROFS, r.putBytes("b", "new/key", nil))
	r.refused(syscall.EROFS, r.Delete("b", "z/1"))
	r.refused(syscall.EROFS, r.clone("b/z", "b/y"))
	r.refused(syscall.EROFS, r.move("b", "c"))
	r.refused(syscall.EROFS, r.SetXattr(r.stat("b/z/1").Ino, "user.a", nil, 0))
	r.requirePicture("b", true, want)
	r.requireContent("b/open", []byte("accepted"))
	r.rule("b", Rules{})
	r.must(r.Delete("b", "z/1"))
	r.requireAdopted("b")
}

func TestWriteOnceTakesNewFilesAndKeepsThem(t *testing.T) {
	r := newRig(t)
	r.plant("b", 3)
	old, err := r.OpenForWriting(r.stat("b/far").Ino)
	r.must(err)
	r.rule("b", Rules{WriteOnce: true})
	r.refused(syscall.EPERM, old.Submit(&Write{Data: []byte("x"), Late: true}))
	r.must(old.Close())
	h := r.createFile("b/new")
	r.must(h.Write([]byte("once"), 0))
	_, err = r.SetAttr(h.ino, AttrChange{Size: new(uint64), ByName: true})
	r.refused(syscall.EPERM, err)
	r.must(errors.Join(h.Write([]byte("!"), 4), h.Close(), r.putBytes("b", "put", nil), r.clone("b/z", "b/y")))
	for _, name := range []string{"new", "put", "y/pieces"} {
		_, err = r.OpenForWriting(r.stat("b/" + name).Ino)
		r.refused(syscall.EPERM, err)
		r.refused(syscall.EPERM, r.putBytes("b", name, []byte("twice")))
		r.refused(syscall.EPERM, r.Delete("b", name))
		r.refused(syscall.EPERM, r.move("b/"+name, "b/moved"))
		r.refused(syscall.EXDEV, r.hardLink("b/"+name, "outside"))
	}
	r.requireContent("b/new", []byte("once!"))
	r.requireAdopted("b")
}

func TestMaxSizeHoldsForEveryWayIn(t *testing.T) {
	const limit = 100_000
	r := newRig(t, manual)
	r.must(r.CreateRuledBucket("b"))
	r.rule("b", Rules{MaxSize: limit})
	r.mkdir("big")
	r.write("big/f", random(1, limit+1))
	r.refused(syscall.EDQUOT, r.putBytes("b", "k", make([]byte, limit+1)))
	r.refused(syscall.EDQUOT, r.clone("big", "b/k"))
	r.refused(syscall.EDQUOT, r.clone("big/f", "b/k"))
	r.refused(syscall.EXDEV, r.move("big/f", "b/k"))
	r.must(errors.Join(r.putBytes("b", "k", make([]byte, limit)), r.putBytes("b", "k", random(2, limit)), r.Delete("b", "k")))

	var writers sync.WaitGroup
	for i := range 8 {
		h := r.createFile(fmt.Sprint("b/", i))
		writers.Go(func() {
			at := uint64(0)
			for h.Write(make([]byte, 100), at) == nil {
				at += 100
			}
			if err := h.Close(); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if got := r.du("b").LogicalBytes; got != limit {
		t.Errorf("writers that went on until they were refused left %d bytes", got)
	}
	r.refused(syscall.EDQUOT, r.Allocate(r.stat("b/0").Ino, limit, 1, Allocation{}))
	r.requireAdopted("b")
}

func TestBucketWithAnOutsideLinkTakesNoRules(t *testing.T) {
	r := newRig(t)
	r.plant("b", 3)
	r.must(r.hardLink("b/z/2", "outside"))
	err := r.SetRules(t.Context(), "b", func(*Rules) {})
	if r.refused(syscall.EXDEV, err); !strings.Contains(err.Error(), "b/z/2") {
		t.Errorf("%q does not name the file", err)
	}
	r.remove("outside")
	r.rule("b", Rules{Public: true})
	r.requireAdopted("b")
}

func TestLinkThatLeavesABucketDuringItsAdoptionIsRefusedToo(t *testing.T) {
	r, linked := newRig(t, manual), false
	r.plant("b", 3)
	r.refused(syscall.EXDEV, r.SetRules(between{t.Context(), func() error {
		if r.adoption.root != 0 && !linked {
			linked = true
			r.must(r.hardLink("b/z/2", "outside"))
		}
		return nil
	}}, "b", func(rules *Rules) { rules.Locked = true }))
	r.remove("outside")
	r.rule("b", Rules{Public: true})
	r.requireAdopted("b")
}

// between is a context that runs a function whenever a job looks at it.
type between struct {
	context.Context
	run func() error
}

func (b between) Err() error { return b.run() }

func TestAdoptionMissesNothingThatMovesBetweenItsSteps(t *testing.T) {
	for seed := range uint64(4) {
		r, rng := newRig(t, manual), rand.New(rand.NewPCG(seed, 0))
		type name struct {
			dir  Ino
			name string
		}
		dirs, names := []Ino{r.mkdir("b")}, []name{}
		add := func() {
			n := name{dirs[rng.IntN(len(dirs))], fmt.Sprint(len(names))}
			attr, err := r.Create(n.dir, n.name, NewNode{Mode: []uint32{syscall.S_IFDIR, syscall.S_IFREG, syscall.S_IFREG}[rng.IntN(3)]})
			r.must(err)
			if names = append(names, n); attr.IsDir() {
				dirs = append(dirs, attr.Ino)
			} else {
				_, err = r.SetAttr(attr.Ino, AttrChange{Size: new(uint64(len(names)))})
				r.must(err)
			}
		}
		for range 2000 {
			add()
		}
		steps := 0
		errCrash := errors.New("crash")
		meddle := between{t.Context(), func() error {
			if r.adoption.root == 0 {
				return nil
			}
			if steps++; steps == 4 && seed%2 == 1 {
				return errCrash
			}
			for i := 0; i < 30 && steps < 12; i++ {
				add()
				n, to := &names[rng.IntN(len(names))], dirs[rng.IntN(len(dirs))]
				if err := r.Rename(n.dir, n.name, to, n.name, 0); Errno(err) != syscall.EINVAL {
					r.must(err)
					n.dir = to
				}
			}
			return nil
		}}
		lock := func(rules *Rules) { rules.Locked = true }
		err := r.SetRules(meddle, "b", lock)
		if errors.Is(err, errCrash) {
			r.kill()
			r.open()
			r.requireSound()
			if info, _ := r.BucketInfo("b"); info.Locked || info.Counted {
				t.Fatalf("half adopted, the bucket says %+v", info)
			}
			err = r.SetRules(meddle, "b", lock)
		}
		if r.must(err); steps < 8 {
			t.Fatalf("the adoption took %d steps", steps)
		}
		r.requireAdopted("b")
		r.close()
	}
}
