package store

import (
	"cmp"
	"context"
	"crypto/md5"
	"errors"
	"strconv"
	"syscall"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

func partKey(upload Ino, number int) string {
	return meta.PairKey(meta.KindPart, upload, uint64(number))
}

// Part is a part of an upload.
type Part struct {
	meta.Part
	Checksums string // as given to PutPart
}

func checksumsXattr(number int64) string {
	return "trusted.upload.checksums." + strconv.FormatInt(number, 10)
}

// partSlot is where a part goes.
type partSlot struct {
	upload Ino
	old    meta.Part // that it replaces
	others uint64    // the size of the upload's other parts
}

func findSlot(r meta.Reader, u Upload, number int) (slot partSlot, err error) {
	if number < 1 || number > MaxParts {
		return slot, refuse(syscall.EINVAL, "a part's number must be from 1 to %d", MaxParts)
	}
	_, n, err := findUpload(r, u)
	if err != nil {
		return slot, err
	}
	slot.upload = n.ino
	if _, err := meta.Load(r, partKey(n.ino, number), &slot.old); err != nil {
		return slot, err
	}
	size, found, err := loadXattr(r, n.ino, &n.Object, uploadSizeXattr)
	if found && err == nil {
		slot.others, err = strconv.ParseUint(string(size), 10, 64)
	}
	slot.others -= slot.old.Size
	return slot, err
}

// AdmitPart is Admit for a part: the object must be welcome with all its parts so far.
func (s *Store) AdmitPart(u Upload, number int, size uint64) error {
	var slot partSlot
	err := s.db.View(func(r meta.Reader) (err error) {
		slot, err = findSlot(r, u, number)
		return err
	})
	if err != nil {
		return err
	}
	return s.Admit(u.Bucket, u.Key, slot.others+size, nil)
}

// PutPart makes content, which has the given MD5, a part of an upload. Its other
// checksums are a short text that is only kept.
func (s *Store) PutPart(u Upload, number int, content *Content, sum cas.ContentHash, checksums string) (meta.Part, error) {
	if err := s.AdmitPart(u, number, content.size); err != nil {
		return meta.Part{}, err
	}
	fill, err := content.ready(0)
	if err != nil {
		return meta.Part{}, err
	}
	return s.putPart(u, number, sum, checksums, fill)
}

// CopyPart makes a range of a version a part of an upload. It shares the blocks, and
// reads them only if their MD5 is not known.
func (s *Store) CopyPart(ctx context.Context, u Upload, number int, src *Version, from, length uint64) (meta.Part, error) {
	if from > src.Size || length > src.Size-from {
		return meta.Part{}, refuse(syscall.EINVAL, "the range is not within the source's %d bytes", src.Size)
	}
	if err := cmp.Or(s.AdmitPart(u, number, length), s.space.claim(16<<10)); err != nil {
		return meta.Part{}, err
	}
	sum, err := src.md5Of(ctx, from, length)
	if err != nil {
		return meta.Part{}, err
	}
	if src.Type == meta.Inline {
		content := s.NewContent()
		defer func() { _ = content.Close() }() // the part has its bytes, or there is none
		if _, err := content.Write(src.Data[from : from+length]); err != nil {
			return meta.Part{}, err
		}
		return s.PutPart(u, number, content, sum, "")
	}
	return s.putPart(u, number, sum, "", func(t *txn, n *node) error {
		obj, err := src.record(t)
		if err != nil {
			return err
		}
		edits, err := t.trees().slice(obj.Tree.Extents, from, from+length, 0)
		if err != nil {
			return err
		}
		root, err := t.splice(nil, edits, length)
		n.setTree(root)
		return err
	})
}

func (v *Version) md5Of(ctx context.Context, from, length uint64) (cas.ContentHash, error) {
	if v.HasMD5 && v.Type != meta.Multipart && length == v.Size {
		return v.MD5, nil
	}
	sum := md5.New()
	err := v.Hash(ctx, sum, from, length)
	return cas.ContentHash(sum.Sum(nil)), err
}

func (s *Store) putPart(u Upload, number int, sum cas.ContentHash, checksums string, fill func(*txn, *node) error) (part meta.Part, err error) {
	err = s.update(func(t *txn) error {
		slot, err := findSlot(t, u, number)
		if err != nil {
			return err
		}
		var content node
		if err := fill(t, &content); err != nil {
			return err
		}
		part = meta.Part{
			Size: content.Size, Number: int64(number), Bucket: u.Bucket, Key: u.Key, UploadID: u.ID,
			MD5: sum, Mtime: t.now, Tree: meta.Tree{Width: s.width, Extents: content.Tree.Extents},
		}
		t.Put(partKey(slot.upload, number), &part)
		t.counts.replace(slot.old.Tree.Extents, part.Tree.Extents)
		upload, err := t.edit(slot.upload)
		if err != nil {
			return err
		}
		return errors.Join(
			t.putXattr(upload, checksumsXattr(part.Number), []byte(checksums), checksums != ""),
			t.putXattr(upload, uploadSizeXattr, strconv.AppendUint(nil, slot.others+part.Size, 10), true))
	})
	return part, err
}

func (t *txn) deletePart(key string, part *meta.Part) {
	t.Delete(key)
	t.counts.replace(part.Tree.Extents, nil)
}

// Parts returns up to limit of an upload's parts that follow a number, in order.
func (s *Store) Parts(u Upload, after, limit int) (parts []Part, err error) {
	err = s.db.View(func(r meta.Reader) error {
		_, n, err := findUpload(r, u)
		if err != nil {
			return err
		}
		xattrs := map[string][]byte{}
		if err := eachXattr(r, n.ino, &n.Object, func(name string, value []byte) { xattrs[name] = value }); err != nil {
			return err
		}
		return meta.Each(r, meta.Under(meta.KindPart, n.ino).After(partKey(n.ino, after)), func(_ string, part *meta.Part) bool {
			parts = append(parts, Part{*part, string(xattrs[checksumsXattr(part.Number)])})
			return len(parts) < limit
		})
	})
	return parts, err
}
