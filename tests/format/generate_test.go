package format_test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/md5"
	"errors"
	"flag"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/store"
	"github.com/qssfs/qssfs/meta"
	"github.com/qssfs/qssfs/tests/rig"
)

var generate = flag.Bool("generate", false, "make the fixtures that testdata lacks; those of a release are never made again")

func TestGenerate(t *testing.T) {
	if !*generate {
		t.Skip("runs with -generate")
	}
	eachFixture(t, func(t *testing.T, f fixture) {
		if _, err := os.Stat(f.archive()); err == nil {
			t.Skip("exists")
		}
		dir := t.TempDir()
		f.fill(t, dir)
		if f.unclean {
			b := builder{t, open(t, dir, f.width)}
			defer func() { rig.Must(t, b.Close()) }()
			b.leaveWorkUnfinished()
		}
		rig.Must(t, os.WriteFile(f.archive(), pack(t, dir), 0o644))
	})
}

// fill makes a store and closes it.
func (f fixture) fill(t *testing.T, dir string) {
	ctx, b := context.Background(), builder{t, open(t, dir, f.width)}
	b.add(homeItems()...)
	b.setAttrs(homeItems()...)
	_, err := b.CreateSnapshot(ctx, "home", store.SnapshotOptions{Name: path.Base(snapshotPath), KeepUntil: time.Unix(keepUntil, 0)})
	rig.Must(t, err)
	b.add(objectItems()...)
	b.setAttrs(objectItems()...)
	u, err := b.CreateUpload("objects", uploadKey, nil)
	rig.Must(t, err)
	b.putPart(u, uploadPart, uploadContent)
	rig.Must(t, b.SetRules(ctx, "objects", func(r *store.Rules) {
		want := wantRules["objects"]
		*r = store.Rules{WriteOnce: true, Public: true, MaxSize: want.MaxSize, Password: []byte(want.Password)}
	}))
	rig.Must(t, b.Close())
}

// leaveWorkUnfinished ends in a race with the reaper and the flush, which the caller
// has a tenth of a second to win. The tests tell if it lost.
func (b builder) leaveWorkUnfinished() {
	b.add(flushedItems()...)
	b.add(patched("late/orphan", 300*8192, dots(300)...))
	held, err := b.Lookup(b.ino("late"), "orphan")
	rig.Must(b.t, errors.Join(err, b.Unlink(held.Parent, "orphan"), b.Sync()))
	time.Sleep(time.Second)
	b.add(unflushedItems()...)
	b.setAttrs(append(flushedItems(), unflushedItems()...)...)
	_, err = b.SetAttr(held.Ino, store.AttrChange{Size: new(uint64(0))}) // more pieces than one operation takes apart
	rig.Must(b.t, err)
}

// pack leaves out the reserve, which is only zeros. It takes the journal first.
func pack(t *testing.T, dir string) []byte {
	var plain bytes.Buffer
	archive, root := tar.NewWriter(&plain), os.DirFS(dir)
	for _, pattern := range []string{"journal/*", "packs/*/*", "db/*", "store_header.bin"} {
		names, err := fs.Glob(root, pattern)
		rig.Must(t, err)
		for _, name := range names {
			if name == "db/LOCK" {
				continue
			}
			data, err := fs.ReadFile(root, name)
			rig.Must(t, errors.Join(err, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(data))})))
			_, err = archive.Write(data)
			rig.Must(t, err)
		}
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	rig.Must(t, errors.Join(err, archive.Close()))
	return encoder.EncodeAll(plain.Bytes(), nil)
}

type builder struct {
	t *testing.T
	*store.Store
}

func (b builder) ino(name string) store.Ino {
	a, err := b.Resolve(name)
	rig.Must(b.t, err)
	return a.Ino
}

func (b builder) add(items ...item) {
	for _, it := range items {
		parent, name := path.Split(it.path)
		switch {
		case it.sameAs != "":
			_, err := b.Link(b.ino(it.sameAs), b.ino(parent), name)
			rig.Must(b.t, err)
		case it.parts != nil:
			b.upload(strings.TrimSuffix(parent, "/"), name, it.parts)
		default:
			a, err := b.Create(b.ino(parent), name, store.NewNode{Mode: it.Mode, Rdev: it.Rdev, Target: it.Content})
			if rig.Must(b.t, err); a.IsRegular() {
				b.write(a.Ino, it)
			}
			b.Forget(a.Ino, 1)
		}
	}
}

func (b builder) write(ino store.Ino, it item) {
	if it.writes == nil {
		it.writes = []write{{0, it.Content}}
	}
	for _, w := range it.writes { // each closed, or they would be joined
		h, err := b.OpenForWriting(ino)
		rig.Must(b.t, err)
		rig.Must(b.t, errors.Join(h.Write([]byte(w.data), uint64(w.at)), h.Close()))
	}
	_, err := b.SetAttr(ino, store.AttrChange{Size: new(uint64(len(it.Content)))})
	rig.Must(b.t, err)
}

func (b builder) upload(bucket, key string, parts []string) {
	if len(parts) == 1 {
		c, sum := b.content(parts[0])
		_, err := b.Put(bucket, key, c, store.PutOptions{MD5: &sum})
		rig.Must(b.t, errors.Join(err, c.Close()))
		return
	}
	u, err := b.CreateUpload(bucket, key, nil)
	rig.Must(b.t, err)
	var chosen []store.ChosenPart
	for i, part := range parts {
		chosen = append(chosen, b.putPart(u, i+1, part))
	}
	_, err = b.CompleteUpload(u, chosen, nil)
	rig.Must(b.t, err)
}

func (b builder) putPart(u store.Upload, number int, data string) store.ChosenPart {
	c, sum := b.content(data)
	_, err := b.PutPart(u, number, c, sum, "")
	rig.Must(b.t, errors.Join(err, c.Close()))
	return store.ChosenPart{Number: number, MD5: sum}
}

func (b builder) content(data string) (*store.Content, cas.ContentHash) {
	c := b.NewContent()
	_, err := c.Write([]byte(data))
	rig.Must(b.t, err)
	return c, md5.Sum([]byte(data))
}

func (b builder) setAttrs(items ...item) {
	for _, it := range items {
		ino := b.ino(it.path)
		for name, value := range it.Xattrs {
			rig.Must(b.t, b.SetXattr(ino, name, []byte(value), 0))
		}
		_, err := b.SetAttr(ino, store.AttrChange{UID: &it.UID, GID: &it.GID, Atime: new(meta.Time(it.Atime)), Mtime: new(meta.Time(it.Mtime))})
		if err == nil && it.Mode&syscall.S_IFMT != syscall.S_IFLNK {
			_, err = b.SetAttr(ino, store.AttrChange{Mode: &it.Mode})
		}
		rig.Must(b.t, err)
	}
}
