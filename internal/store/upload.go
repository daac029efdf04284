package store

import (
	"cmp"
	"crypto/md5"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// An unfinished multipart upload is an empty directory in uploadsIno, named by its
// bucket's inode and its id. It has the coming object's attributes, and some of its own.
// Its parts are records under its number. When it loses its name, the reaper takes both.
const (
	uploadKeyXattr  = "trusted.upload.key"
	uploadSizeXattr = "trusted.upload.size" // of its parts, in decimal
	uploadIDLength  = 32

	// ConditionsXattr may be among a new upload's attributes. It is kept for
	// UploadConditions, and does not pass to the object.
	ConditionsXattr = "trusted.upload.conditions"
)

// The limits on uploads.
const (
	MaxParts   = 10000
	MaxUploads = 10000 // unfinished, in the whole store
)

// The refusals of uploads.
var (
	ErrNoUpload  = refuse(syscall.ENOENT, "there is no such upload; it may have been completed, aborted or swept")
	ErrPartOrder = refuse(syscall.EINVAL, "the parts are not in ascending order")
	ErrNoPart    = refuse(syscall.EINVAL, "a part was not uploaded, or has another ETag")
)

// Upload names an unfinished multipart upload. The ids of a key sort by age.
type Upload struct {
	Bucket, Key, ID string
	Started         time.Time // filled by Uploads alone
}

func isUpload(o *meta.Object) bool { return o.IsDir() && o.Parent == uploadsIno }

func uploadName(bucket Ino, id string) string { return fmt.Sprintf("%016x.%s", bucket, id) }

// CreateUpload starts an upload, whose object will have the given attributes.
func (s *Store) CreateUpload(bucket, key string, xattrs map[string][]byte) (Upload, error) {
	u := Upload{Bucket: bucket, Key: key}
	if !utf8.ValidString(bucket) || !utf8.ValidString(key) {
		return u, refuse(syscall.EINVAL, "an upload's bucket and key must be UTF-8")
	}
	if err := cmp.Or(s.Admit(bucket, key, 0, nil), s.space.claim(operationBytes)); err != nil {
		return u, err
	}
	err := s.update(func(t *txn) error {
		ino, err := findBucket(t, bucket)
		if err != nil {
			return err
		}
		dir, err := t.edit(uploadsIno)
		if err != nil {
			return err
		} else if dir.Size >= MaxUploads {
			return refuse(syscall.EDQUOT, "%d uploads are unfinished; complete or abort some", MaxUploads)
		}
		u.ID = fmt.Sprintf("%016x%s", t.totals.NextIno, rand.Text())[:uploadIDLength]
		n, err := t.makeDir(child{dir: dir, name: uploadName(ino, u.ID)})
		if err != nil {
			return err
		}
		return errors.Join(t.putXattrs(n, xattrs), t.putXattr(n, uploadKeyXattr, []byte(key), true))
	})
	return u, err
}

// findUpload returns an upload's name and inode.
func findUpload(r meta.Reader, u Upload) (name string, n node, err error) {
	bucket, err := findBucket(r, u.Bucket)
	if err != nil || len(u.ID) != uploadIDLength {
		return "", n, cmp.Or(err, ErrNoUpload)
	}
	name = uploadName(bucket, u.ID)
	e, found, err := findEntry(r, uploadsIno, name)
	if err != nil || !found {
		return "", n, cmp.Or(err, ErrNoUpload)
	}
	n.ino = e.Ino
	key, err := loadUpload(r, &n)
	if err == nil && key != u.Key {
		err = ErrNoUpload
	}
	return name, n, err
}

// loadUpload fills an inode that has only its number, and returns the upload's key.
func loadUpload(r meta.Reader, n *node) (key string, err error) {
	var x meta.Xattr
	err = errors.Join(meta.Require(r, objectKey(n.ino), &n.Object), meta.Require(r, xattrKey(n.ino, uploadKeyXattr), &x))
	return string(x.Value), err
}

// UploadConditions returns an upload's ConditionsXattr, or nothing.
func (s *Store) UploadConditions(u Upload) (conditions []byte, err error) {
	err = s.db.View(func(r meta.Reader) error {
		_, n, err := findUpload(r, u)
		if err == nil {
			conditions, _, err = loadXattr(r, n.ino, &n.Object, ConditionsXattr)
		}
		return err
	})
	return conditions, err
}

// AbortUpload ends an upload and lets go of its parts.
func (s *Store) AbortUpload(u Upload) error {
	return s.update(func(t *txn) error {
		name, _, err := findUpload(t, u)
		if err != nil {
			return err
		}
		return t.remove(uploadsIno, name, true)
	})
}

// dropUpload aborts an upload, unless it has ended.
func (s *Store) dropUpload(name string) error {
	if err := s.Rmdir(uploadsIno, name); !errors.Is(err, syscall.ENOENT) {
		return err
	}
	return nil
}

// ChosenPart is a part as its uploader knows it.
type ChosenPart struct {
	Number int
	MD5    cas.ContentHash
}

// CompleteUpload makes the chosen parts the upload's object, in one operation that
// joins their trees and moves no data. allow is as PutOptions.If.
func (s *Store) CompleteUpload(u Upload, chosen []ChosenPart, allow func(old *Attr) error) (Attr, error) {
	for i := 1; i < len(chosen); i++ {
		if chosen[i-1].Number >= chosen[i].Number {
			return Attr{}, ErrPartOrder
		}
	}
	if len(chosen) == 0 {
		return Attr{}, ErrNoPart
	}
	if err := s.space.claim(len(chosen) * operationBytes); err != nil {
		return Attr{}, err
	}
	return s.putObject(u.Bucket, u.Key, PutOptions{If: allow}, func(t *txn, n *node) error {
		name, upload, err := findUpload(t, u)
		if err != nil {
			return err
		}
		if err := t.joinParts(upload.ino, chosen, n); err != nil {
			return err
		}
		xattrs, err := objectXattrs(t, upload.ino, &upload.Object)
		return errors.Join(err, t.putXattrs(n, xattrs), t.remove(uploadsIno, name, true))
	})
}

// Completed returns the object that an ended upload became, for a completion that is sent
// again: the one at its key, if that was made of the chosen parts after the upload began.
func (s *Store) Completed(u Upload, chosen []ChosenPart) (attr Attr, found bool) {
	var began Ino
	if _, err := fmt.Sscanf(u.ID, "%16x", &began); err != nil || len(u.ID) != uploadIDLength {
		return attr, false
	}
	err := s.db.View(func(r meta.Reader) (err error) {
		if _, _, err = findUpload(r, u); errors.Is(err, ErrNoUpload) {
			attr, _, _, err = s.findObject(r, u.Bucket, u.Key)
		}
		return err
	})
	return attr, err == nil && attr.Ino > began && attr.Type == meta.Multipart && attr.HasMD5 && attr.MD5 == sumOfParts(chosen)
}

func sumOfParts(chosen []ChosenPart) cas.ContentHash {
	sums := md5.New()
	for _, c := range chosen {
		sums.Write(c.MD5[:])
	}
	return cas.ContentHash(sums.Sum(nil))
}

// joinParts deletes the parts that it uses, so that their counts pass to n untouched.
func (t *txn) joinParts(upload Ino, chosen []ChosenPart, n *node) error {
	var edits []edit
	var size uint64
	for _, c := range chosen {
		var part meta.Part
		key := partKey(upload, c.Number)
		if found, err := meta.Load(t, key, &part); err != nil {
			return err
		} else if !found || part.MD5 != c.MD5 {
			return fmt.Errorf("part %d: %w", c.Number, ErrNoPart)
		}
		for _, e := range part.Tree.Extents {
			edits, size = append(edits, edit{size, e}), size+e.Len
		}
		if size > MaxFileSize {
			return syscall.EFBIG
		}
		t.deletePart(key, &part)
	}
	root, err := t.splice(nil, edits, size)
	n.setTree(root)
	n.Type, n.Parts, n.HasMD5, n.MD5 = meta.Multipart, uint64(len(chosen)), true, sumOfParts(chosen)
	return err
}

// Uploads returns a bucket's unfinished uploads, in order of key and then of id.
func (s *Store) Uploads(bucket string) (uploads []Upload, err error) {
	dir, err := s.StatBucket(bucket)
	if err != nil {
		return nil, err
	}
	err = s.eachUpload(dir.Ino, func(_ string, u Upload) error {
		u.Bucket = bucket
		uploads = append(uploads, u)
		return nil
	})
	slices.SortStableFunc(uploads, func(a, b Upload) int { return strings.Compare(a.Key, b.Key) })
	return uploads, err
}

// eachUpload visits a bucket's uploads in order of id, with their names in uploadsIno.
func (s *Store) eachUpload(bucket Ino, visit func(name string, u Upload) error) error {
	prefix := uploadName(bucket, "")
	keys := meta.Range{From: entryKey(uploadsIno, prefix), To: entryKey(uploadsIno, past(prefix))}
	for {
		var u Upload
		err := s.db.View(func(r meta.Reader) error {
			var n node
			err := meta.Each(r, keys, func(key string, e *meta.Entry) bool {
				u.ID, n.ino, keys = meta.KeyName(key)[len(prefix):], e.Ino, keys.After(key)
				return false
			})
			if err == nil && u.ID != "" {
				u.Key, err = loadUpload(r, &n)
				u.Started = n.Btime.Time()
			}
			return err
		})
		if err != nil || u.ID == "" {
			return err
		}
		if err := visit(prefix+u.ID, u); err != nil {
			return err
		}
	}
}
