package meta

import (
	"syscall"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
)

// Ino is an inode number. None is used twice.
type Ino uint64

// Time is a moment in seconds and nanoseconds since 1970.
type Time struct {
	Sec  int64
	Nsec uint32
}

// TimeOf converts t.
func TimeOf(t time.Time) Time { return Time{t.Unix(), uint32(t.Nanosecond())} }

// Time converts t.
func (t Time) Time() time.Time { return time.Unix(t.Sec, int64(t.Nsec)) }

func (t *Time) layout(c *codec.Codec) {
	codec.U64(c, &t.Sec)
	codec.U32(c, &t.Nsec)
}

// ObjectType says where an object's content is.
type ObjectType uint8

// The types of object.
const (
	Inline    ObjectType = iota // in Data; also everything that is not a regular file
	Single                      // in Tree
	Multipart                   // in Tree, and it was uploaded in Parts parts
)

// Object is an inode.
type Object struct {
	Type ObjectType
	// Size counts a directory's entries, and the bytes of anything else.
	Size  uint64
	Ctime Time
	// MD5 is that of the content, or for a Multipart that of its parts' MD5s.
	HasMD5 bool
	MD5    cas.ContentHash

	Mode, UID, GID, Rdev uint32
	// Nlink counts the object's names, so for a directory it is at most one.
	Nlink, Subdirs      uint64
	Atime, Mtime, Btime Time
	// Parent is a directory's parent. For others it is where they were last
	// given a name, which is only a hint.
	Parent Ino
	// Realm is the root of the Bucket that governs the object, or zero.
	Realm Ino
	// Serial is a directory's next listing position. In a file it grows with each
	// change of content.
	Serial uint64
	// XattrBytes sums the XattrCost of its extended attributes.
	XattrBytes uint64

	Data  []byte
	Parts uint64
	Tree  Tree
}

// InlineOverhead is the size of an Inline object's record without its data.
const InlineOverhead = 147

// XattrCost is what an attribute counts towards its object's limit. A name counts
// twice, with its terminator, which keeps the list of names to half the limit.
func XattrCost(name string, value []byte) uint64 { return uint64(2*(len(name)+1) + len(value)) }

// IsDir reports whether the object is a directory.
func (o *Object) IsDir() bool { return o.Mode&syscall.S_IFMT == syscall.S_IFDIR }

// IsRegular reports whether the object is a regular file.
func (o *Object) IsRegular() bool { return o.Mode&syscall.S_IFMT == syscall.S_IFREG }

// DataBytes is how much of the content is not holes.
func (o *Object) DataBytes() uint64 {
	_, data := o.Tree.Extents.Sum()
	return data + uint64(len(o.Data))
}

// Layout implements codec.Record.
func (o *Object) Layout(c *codec.Codec) {
	c.Begin("object")
	if codec.U8(c, &o.Type); o.Type > Multipart {
		c.Fail(codec.Error{Fault: codec.UnknownType, Got: uint64(o.Type)})
	}
	codec.U64(c, &o.Size)
	o.Ctime.layout(c)
	c.Bool(&o.HasMD5, "md5 flag")
	c.Fixed(o.MD5[:])
	codec.U32(c, &o.Mode)
	codec.U32(c, &o.UID)
	codec.U32(c, &o.GID)
	codec.U32(c, &o.Rdev)
	codec.U64(c, &o.Nlink)
	codec.U64(c, &o.Subdirs)
	o.Atime.layout(c)
	o.Mtime.layout(c)
	o.Btime.layout(c)
	codec.U64(c, &o.Parent)
	codec.U64(c, &o.Realm)
	codec.U64(c, &o.Serial)
	codec.U64(c, &o.XattrBytes)
	if o.Type == Inline {
		c.Bytes(&o.Data, "data")
		c.Require(o.IsDir() || uint64(len(o.Data)) == o.Size, "size")
		return
	}
	if o.Type == Multipart {
		codec.U64(c, &o.Parts)
	}
	o.Tree.layoutOfSize(c, o.Size)
}

// Part is one uploaded part of an unfinished multipart upload.
type Part struct {
	Size                  uint64
	Number                int64
	Bucket, Key, UploadID string
	MD5                   cas.ContentHash
	Mtime                 Time
	Tree                  Tree
}

// Layout implements codec.Record.
func (p *Part) Layout(c *codec.Codec) {
	c.Begin("part")
	codec.U64(c, &p.Size)
	codec.U64(c, &p.Number)
	c.Text(&p.Bucket, "bucket")
	c.Text(&p.Key, "key")
	c.Text(&p.UploadID, "upload id")
	c.Fixed(p.MD5[:])
	p.Mtime.layout(c)
	p.Tree.layoutOfSize(c, p.Size)
}
