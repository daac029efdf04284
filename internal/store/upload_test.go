package store

import (
	"bytes"
	"crypto/md5"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/qssfs/qssfs/meta"
)

func (r *rig) startUpload(key string) Upload {
	r.t.Helper()
	u, err := r.CreateUpload("b", key, map[string][]byte{ObjectXattrs + "x": []byte("y")})
	r.must(err)
	return u
}

func (r *rig) sendPart(u Upload, number int, data []byte) ChosenPart {
	r.t.Helper()
	c := r.contentOf(data)
	_, err := r.PutPart(u, number, c, md5.Sum(data), "")
	r.must(errors.Join(err, c.Close()))
	return ChosenPart{number, md5.Sum(data)}
}

func (r *rig) version(key string) *Version {
	r.t.Helper()
	v, err := r.OpenVersion("b", key)
	r.must(err)
	return v
}

func readVersion(v *Version) (data []byte, err error) {
	err = v.Read(0, v.Size, func(parts [][]byte) error {
		data = append(data, slices.Concat(parts...)...)
		return nil
	})
	return data, err
}

// requireOnlyTheBucket demands that nothing has leaked.
func (r *rig) requireOnlyTheBucket() {
	r.t.Helper()
	r.must(r.reap(r.t.Context()))
	totals, err := r.totals()
	if r.must(err); totals.Inodes != 4 || totals.Blocks != 0 {
		r.t.Fatalf("%d inodes and %d blocks are left", totals.Inodes, totals.Blocks)
	}
	for _, kind := range []meta.Kind{meta.KindPart, meta.KindPiece, meta.KindXattr} {
		r.must(r.db.View(func(db meta.Reader) error {
			return db.Scan(meta.All(kind).From, meta.All(kind).To, func(key string, _ []byte) bool {
				r.t.Errorf("the record %q is left", key)
				return false
			})
		}))
	}
}

func TestAnUploadSurvivesAKillAndCompletesWithoutMovingData(t *testing.T) {
	atBothWidths(t, func(t *testing.T, r *rig) {
		r.mkdir("b")
		u := r.startUpload("d/k")
		data := [][]byte{random(1, 5<<20), []byte("x"), nil, text(2, 300<<10), make([]byte, 1<<20), random(3, 1<<20)}
		r.sendPart(u, 1, random(4, 1<<20))  // to be replaced
		r.sendPart(u, 99, random(5, 1<<20)) // to be left out
		var chosen []ChosenPart
		var sums []byte
		for i, part := range data {
			chosen = append(chosen, r.sendPart(u, i+1, part))
			sums = append(sums, chosen[i].MD5[:]...)
		}
		r.kill()
		r.open()
		for want, bad := range map[error][]ChosenPart{ErrPartOrder: {chosen[1], chosen[0]}, ErrNoPart: {chosen[0], {2, chosen[0].MD5}}} {
			if _, err := r.CompleteUpload(u, bad, nil); !errors.Is(err, want) {
				t.Fatalf("got %v, not %v", err, want)
			}
		}
		attr, err := r.CompleteUpload(u, chosen, nil)
		r.must(err)
		if moved := r.Activity(); moved.ReadBytes+moved.WrittenBytes > 0 {
			t.Errorf("completing moved data: %+v", moved)
		}
		if attr.Type != meta.Multipart || attr.Parts != 6 || attr.MD5 != md5.Sum(sums) {
			t.Errorf("it is of type %d, with %d parts and the MD5 %s", attr.Type, attr.Parts, attr.MD5)
		}
		if value, err := r.Xattr(attr.Ino, ObjectXattrs+"x"); string(value) != "y" {
			t.Errorf("its attribute is %q (%v)", value, err)
		}
		r.reopen()
		r.requireContent("b/d/k", slices.Concat(data...))
		if _, err := r.Parts(u, 0, 1); !errors.Is(err, ErrNoUpload) {
			t.Errorf("the upload gives %v", err)
		}
		r.must(r.Delete("b", "d/k"))
		r.requireOnlyTheBucket()
	})
}

func TestUploadsAreSweptAfterSevenDays(t *testing.T) {
	r := newRig(t, manual)
	r.mkdir("b")
	old := r.startUpload("old")
	for i := range 3 * reapParts {
		r.sendPart(old, i+1, random(byte(i), 1000))
	}
	between := time.Now()
	young := r.startUpload("young")
	wait, err := r.expireUploads(between.Add(6 * 24 * time.Hour))
	if uploads, _ := r.Uploads("b"); err != nil || len(uploads) != 2 || wait < 23*time.Hour || wait > 24*time.Hour {
		t.Fatalf("after six days %d are left, and the next is due in %v (%v)", len(uploads), wait, err)
	}
	_, err = r.expireUploads(between.Add(7 * 24 * time.Hour))
	if uploads, _ := r.Uploads("b"); err != nil || len(uploads) != 1 || uploads[0].ID != young.ID {
		t.Fatalf("after seven days %v are left (%v)", uploads, err)
	}
	r.must(r.AbortUpload(young))
	r.requireOnlyTheBucket()
}

func TestAnUploadBelongsToItsBucketAndKey(t *testing.T) {
	r := newRig(t)
	r.mkdir("b")
	r.mkdir("other")
	u := r.startUpload("k")
	for _, wrong := range []Upload{{Bucket: "other", Key: "k", ID: u.ID}, {Bucket: "b", Key: "j", ID: u.ID}, {Bucket: "b", Key: "k"}} {
		if err := r.AbortUpload(wrong); !errors.Is(err, ErrNoUpload) {
			t.Errorf("%+v gives %v", wrong, err)
		}
	}
}

func TestPartsTogetherMustFitTheBucket(t *testing.T) {
	r := newRig(t)
	r.mkdir("b")
	r.must(r.SetRules(t.Context(), "b", func(rules *Rules) { rules.MaxSize = 1000 }))
	r.must(r.putKey("k", make([]byte, 900)))
	u := r.startUpload("k")
	r.sendPart(u, 1, make([]byte, 600))
	r.sendPart(u, 1, make([]byte, 700))
	r.must(r.AdmitPart(u, 2, 300))
	if err := r.AdmitPart(u, 2, 301); Errno(err) != syscall.EDQUOT {
		t.Fatalf("one byte too many gives %v", err)
	}
}

func TestCopiesShareBlocks(t *testing.T) {
	r := newRig(t)
	r.mkdir("b")
	for _, data := range [][]byte{random(1, 6<<20), []byte("lives in its record")} {
		r.write("b/src", data)
		src, u, half := r.version("src"), r.startUpload("parts"), uint64(len(data)/2)
		r.must(r.Delete("b", "src"))
		before := r.Activity()
		_, err := r.Copy(src, "b", "copy", PutOptions{})
		r.must(err)
		part, err := r.CopyPart(t.Context(), u, 1, src, 3, half)
		r.must(err)
		src.Close()
		if written := r.Activity().WrittenBytes - before.WrittenBytes; written > 100 {
			t.Errorf("copying wrote %d bytes", written)
		}
		_, err = r.CompleteUpload(u, []ChosenPart{{int(part.Number), md5.Sum(data[3 : 3+half])}}, nil)
		r.must(errors.Join(err, r.reap(t.Context())))
		r.requireContent("b/copy", data)
		r.requireContent("b/parts", data[3:3+half])
		r.must(errors.Join(r.Delete("b", "copy"), r.Delete("b", "parts")))
	}
	r.requireOnlyTheBucket()
}

func TestAVersionNeverMixesTwoContents(t *testing.T) {
	r := newRig(t)
	r.mkdir("b")
	data := random(1, 3<<20)
	h := r.createFile("b/k")
	r.must(h.Write(data, 0)) // and it is still a draft
	v := r.version("k")
	defer v.Close()
	if got, err := readVersion(v); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("it reads as %d other bytes (%v)", len(got), err)
	}
	r.must(errors.Join(h.Write([]byte("new"), 2<<20), h.Close()))
	if got, err := readVersion(v); !errors.Is(err, ErrChanged) || len(got) > 0 {
		t.Errorf("after a write it gives %d bytes and %v", len(got), err)
	}
	if _, err := r.Copy(v, "b", "copy", PutOptions{}); !errors.Is(err, ErrChanged) {
		t.Errorf("after a write its copy gives %v", err)
	}
	changed := r.version("k")
	defer changed.Close()
	r.must(errors.Join(r.putKey("k", nil), r.reap(t.Context())))
	copy(data[2<<20:], "new")
	if got, err := readVersion(changed); err != nil || !bytes.Equal(got, data) {
		t.Errorf("after a Put it reads as %d other bytes (%v)", len(got), err)
	}
}

func TestEveryPartKeepsItsChecksums(t *testing.T) {
	r := newRig(t)
	r.must(r.CreateBucket("b"))
	u, long := r.startUpload("k"), strings.Repeat("c", 100)
	const count = MaxXattrBytes / 100
	var chosen []ChosenPart
	for number := 1; number <= count; number++ {
		c := r.contentOf(nil)
		_, err := r.PutPart(u, number, c, md5.Sum(nil), fmt.Sprint(long, number))
		r.must(errors.Join(err, c.Close()))
		chosen = append(chosen, ChosenPart{number, md5.Sum(nil)})
	}
	chosen[count-2] = r.sendPart(u, count-1, []byte("again, with none"))
	parts, err := r.Parts(u, count-2, 2)
	if r.must(err); parts[0].Checksums != "" || parts[1].Checksums != fmt.Sprint(long, count) {
		t.Errorf("the last parts have %q and %q", parts[0].Checksums, parts[1].Checksums)
	}
	_, err = r.CompleteUpload(u, chosen, nil)
	r.must(errors.Join(err, r.Delete("b", "k")))
	r.requireOnlyTheBucket()
}
