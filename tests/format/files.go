package format

import (
	"crypto/md5"
	"encoding/hex"
	"fmt"
	"path"
)

// Time counts from 1970.
type Time struct {
	Sec  int64
	Nsec uint32
}

// File is an inode of any type.
type File struct {
	Ino                        uint64
	Mode, UID, GID, Rdev       uint32
	Links                      uint64
	Atime, Mtime, Ctime, Btime Time
	MD5                        string // in hex; empty if absent
	Parts                      uint64
	Xattrs                     map[string]string
	Content                    string // or a symlink's target
}

// Rules govern a bucket or a snapshot.
type Rules struct {
	Policy, MaxSize uint64
	KeepUntil       int64
	Password        string
}

const typeBits, directory = 0o170000, 0o040000

func (r *reader) walk(name string, ino uint64) {
	file := r.inode(ino)
	r.Files[name] = file
	if r.rows[key('k', ino)] != nil {
		r.row(key('k', ino), func(f *fields) {
			_, _ = f.u64(), f.string()
			r.Rules[name] = Rules{f.u32(), f.u64(), int64(f.u64()), f.string()}
			f.take(3 * 8)
		})
	}
	for _, k := range r.under(key('d', ino)) {
		var child, kind, position uint64
		r.row(k, func(f *fields) { child, kind, position = f.u64(), f.u32(), f.u64() })
		if r.packed == nil {
			r.row(key('l', ino)+key(0, position)[1:], func(f *fields) {
				require(f.u64() == child && f.u32() == kind && f.string() == k[9:], "the listing of %q differs", k)
			})
		}
		r.walk(path.Join(name, k[9:]), child)
	}
}

func (r *reader) inode(ino uint64) File {
	file := File{Ino: ino, Xattrs: map[string]string{}}
	r.row(key('i', ino), func(f *fields) {
		kind, size := f.u8(), f.u64()
		r.Met[fmt.Sprint("object type ", kind)] = true
		file.Ctime = f.time()
		if has, sum := f.u8(), f.take(16); has == 1 {
			file.MD5 = hex.EncodeToString(sum)
		}
		file.Mode, file.UID, file.GID, file.Rdev = uint32(f.u32()), uint32(f.u32()), uint32(f.u32()), uint32(f.u32())
		file.Links, _ = f.u64(), f.u64()
		file.Atime, file.Mtime, file.Btime = f.time(), f.time(), f.time()
		f.take(4 * 8)
		if kind == 2 {
			file.Parts = f.u64()
		}
		if kind == 0 {
			file.Content = f.string()
		} else {
			file.Content = string(r.tree(f))
		}
		require(file.Mode&typeBits == directory || size == uint64(len(file.Content)), "inode %d has the wrong size", ino)
	})
	for _, k := range r.under(key('a', ino)) {
		r.row(k, func(f *fields) { file.Xattrs[k[9:]] = f.string() })
	}
	return file
}

func (r *reader) part(f *fields) {
	size, number, bucket, name, _ := f.u64(), f.u64(), f.string(), f.string(), f.string()
	sum, _, content := f.take(16), f.time(), r.tree(f)
	require(size == uint64(len(content)) && md5.Sum(content) == [16]byte(sum), "part %d of %s is wrong", number, name)
	r.Uploads[fmt.Sprint(bucket, "/", name, "#", number)] = content
}

// tree returns the bytes that a node stands for.
func (r *reader) tree(f *fields) (content []byte) {
	width := f.u8()
	ids := list(f, func() []byte { return f.take(width) })
	height := f.u8()
	r.Met[fmt.Sprint("height ", height)] = true
	for range f.u64() {
		length, data, ref := f.u64(), f.u64(), f.u64()
		end := uint64(len(content)) + length
		switch {
		case height > 0:
			r.row(key('x', ref), func(f *fields) {
				f.u64()
				content = append(content, r.tree(f)...)
			})
		case data == 0:
			r.Met["hole"] = true
			content = append(content, make([]byte, length)...)
		default:
			r.Met["extent inside a block"] = r.Met["extent inside a block"] || ref > 0
			content, ids = append(content, r.block(ids[0])[ref:ref+length]...), ids[1:]
		}
		require(uint64(len(content)) == end, "an extent has the wrong length")
	}
	return content
}
