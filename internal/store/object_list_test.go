package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/qssfs/qssfs/meta"
)

func (r *rig) contentOf(data []byte) *Content {
	r.t.Helper()
	c := r.NewContent()
	_, err := c.Write(data)
	r.must(err)
	return c
}

func (r *rig) putKey(key string, data []byte) error {
	r.t.Helper()
	c := r.contentOf(data)
	_, err := r.Put("b", key, c, PutOptions{})
	r.must(c.Close())
	return err
}

// listKeys marks a group with a star.
func (r *rig) listKeys(q KeyQuery, limit int) (keys []string) {
	r.t.Helper()
	r.must(r.ListObjects("b", q, func(key string, attr *Attr) bool {
		if attr == nil {
			key += "*"
		}
		keys = append(keys, key)
		return len(keys) < limit
	}))
	return keys
}

func (r *rig) requireKeys(q KeyQuery, want ...string) {
	r.t.Helper()
	if got := r.listKeys(q, 1<<30); !slices.Equal(got, want) {
		r.t.Fatalf("%+v lists\n%q, not\n%q", q, got, want)
	}
}

func TestListingsAreThoseOfASortedSetOfKeys(t *testing.T) {
	rnd := rand.New(rand.NewPCG(7, 7))
	word := func(longest int) (w string) {
		for range rnd.IntN(longest + 1) {
			w += []string{"a", "a", "b", "/", "/", "-", ".", "0", "é", "\xff"}[rnd.IntN(10)]
		}
		return w
	}
	r := newRig(t)
	r.must(r.CreateBucket("b"))
	var keys []string
	for round := range 12 {
		for range 80 {
			if key := word(7); !slices.Contains(keys, key) && r.putKey(key, nil) == nil {
				keys = append(keys, key)
			}
		}
		for range 10 {
			i := rnd.IntN(len(keys))
			r.must(r.Delete("b", keys[i]))
			keys = slices.Delete(keys, i, i+1)
		}
		if slices.Sort(keys); round == 6 {
			r.reopen()
		}
		for range 150 {
			q := KeyQuery{Prefix: word(2), After: word(5), Delimiter: []string{"", "/", "/", "-", "a/", "0", ".", "é"}[rnd.IntN(8)]}
			var want []string
			for _, key := range keys {
				rest, ok := strings.CutPrefix(key, q.Prefix)
				mark := ""
				if head, _, grouped := strings.Cut(rest, q.Delimiter); grouped && q.Delimiter != "" {
					key, mark = q.Prefix+head+q.Delimiter, "*"
				}
				if ok && key > q.After {
					want = append(want, key+mark)
				}
			}
			r.requireKeys(q, slices.Compact(want)...)
		}
	}
}

func TestOnlyRegularFilesAndFoldersAreKeys(t *testing.T) {
	r := newRig(t)
	b := r.mkdir("b")
	r.mkdir("b/empty")
	r.mkdir("b/empty/deeper")
	r.mkdir("b/\xff")
	r.write("b/\xff/inside", nil)
	for name, mode := range map[string]uint32{"link": syscall.S_IFLNK, "fifo": syscall.S_IFIFO} {
		_, err := r.Create(b, name, NewNode{Mode: mode | 0o644, Target: "a"})
		r.must(err)
	}
	for _, key := range []string{"a0", "a/b", "a.txt", "kept/", "kept/x", "gone/deep/x"} {
		r.must(r.putKey(key, nil))
	}
	r.must(r.Delete("b", "kept/x"))
	r.must(r.Delete("b", "gone/deep/x"))
	r.requireKeys(KeyQuery{}, "a.txt", "a/b", "a0", "kept/", "\xff/inside")
	r.requireKeys(KeyQuery{Delimiter: "/"}, "a.txt", "a/*", "a0", "kept/*", "\xff/*")
	for _, key := range []string{"link", "link/b", "fifo", "a", "a/", "empty/"} {
		if _, err := r.OpenVersion("b", key); Errno(err) != syscall.ENOENT {
			t.Errorf("opening %q gives %v", key, err)
		}
	}
	r.must(r.Delete("b", "kept/"))
	r.must(r.putKey("kept", nil))
	r.must(r.putKey("gone", nil))
}

// countedKeys counts what is read from a backend.
type countedKeys struct {
	meta.Backend
	read *int
}

func (c countedKeys) Get(key string) ([]byte, error) {
	*c.read++
	return c.Backend.Get(key)
}

func (c countedKeys) Scan(from, to string, visit func(string, []byte) bool) error {
	return c.Backend.Scan(from, to, func(key string, value []byte) bool {
		*c.read++
		return visit(key, value)
	})
}

func TestAPageCostsItsOwnSize(t *testing.T) {
	r := newRig(t, manual)
	r.must(r.CreateBucket("b"))
	for i := range 3000 {
		r.must(r.putKey(fmt.Sprintf("d%d/%d-%04d", i%2, i%3, i), nil))
	}
	r.must(r.checkpoint())
	var read int
	db := r.db
	r.db = meta.NewDB(countedKeys{db.Backend(), &read}, meta.State{}, r.width)
	defer func() { r.db = db }()
	for _, q := range []KeyQuery{{}, {After: "d1/1-2"}, {Prefix: "d0/2-299"}, {Delimiter: "/"}, {Delimiter: "-"}, {Prefix: "c"}} {
		read = 0
		if keys := r.listKeys(q, 10); read == 0 || read > 80 {
			t.Errorf("%d keys of %+v took %d records", len(keys), q, read)
		}
	}
}

func TestABucketOfEmptyDirectoriesCanBeDeleted(t *testing.T) {
	r := newRig(t)
	r.mkdir("b")
	r.mkdir("b/a")
	r.mkdir("b/a/deep")
	for _, key := range []string{"z/file", "z/folder/"} {
		r.must(r.putKey(key, nil))
		if err := r.DeleteBucket("b"); Errno(err) != syscall.ENOTEMPTY {
			t.Fatalf("with %s, deleting gives %v", key, err)
		}
		r.stat("b/a/deep")
		r.must(r.Delete("b", key))
	}
	_, err := r.CreateUpload("b", "k", nil)
	r.must(err)
	r.must(r.DeleteBucket("b"))
	r.must(r.reap(t.Context()))
	if totals, err := r.totals(); err != nil || totals.Inodes != 3 {
		t.Fatalf("%d inodes are left (%v)", totals.Inodes, err)
	}
}

func TestAReplacedFileIsOpenToTheSameUsers(t *testing.T) {
	// The owner and user 5 may read and write. The group may not, though the mode shows the mask.
	shared := []byte{2, 0, 0, 0, tagOwner, 0, 6, 0, 0, 0, 0, 0, 2, 0, 6, 0, 5, 0, 0, 0, tagGroup, 0, 0, 0, 0, 0, 0, 0, tagMask, 0, 6, 0, 0, 0, 0, 0, tagOther, 0, 0, 0, 0, 0, 0, 0}
	r := newRig(t)
	dir := r.mkdir("b")
	acls := map[string][]byte{"plain": nil, "shared": shared}
	for key, acl := range acls {
		r.write("b/"+key, nil)
		_, err := r.SetAttr(r.stat("b/"+key).Ino, AttrChange{Mode: new(uint32(0o4660)), UID: new(uint32(77)), GID: new(uint32(78))})
		if r.must(err); acl != nil {
			r.must(r.SetXattr(r.stat("b/"+key).Ino, accessACL, acl, 0))
		}
	}
	_, err := r.SetAttr(dir, AttrChange{Mode: new(uint32(0o2775)), GID: new(uint32(99))})
	r.must(errors.Join(err, r.SetXattr(dir, defaultACL, shared, 0)))
	for key, want := range acls {
		r.must(r.putKey(key, []byte("new")))
		got := r.stat("b/" + key)
		if acl, _ := r.Xattr(got.Ino, accessACL); got.Mode != syscall.S_IFREG|0o660 || got.UID != 77 || got.GID != 78 || !slices.Equal(acl, want) {
			t.Errorf("%s has mode %o, owner %d:%d and the ACL %v", key, got.Mode, got.UID, got.GID, acl)
		}
	}
}
