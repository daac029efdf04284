package format_test

import (
	"crypto/md5"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/qssfs/qssfs/tests/format"
)

// This file says what the stores in testdata hold. Like them, it does not change.

type fixture struct {
	name    string
	width   int
	unclean bool
}

var fixtures = []fixture{{"v1-32", 32, false}, {"v1-16", 16, false}, {"v1-32-unclean", 32, true}, {"v1-16-unclean", 16, true}}

// An item is a name in a fixture. Mode, owner, atime and mtime are always set.
type item struct {
	path string
	format.File
	sameAs string   // it is a hard link
	writes []write  // in place of one write of the Content
	parts  []string // it was uploaded in these
}

type write struct {
	at   int
	data string
}

// noise does not compress.
func noise(seed string, size int) string {
	var data []byte
	for len(data) < size {
		sum := sha256.Sum256(fmt.Append(nil, seed, len(data)))
		data = append(data, sum[:]...)
	}
	return string(data[:size])
}

// prose compresses, and its blocks differ.
func prose(seed string, size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(strings.Repeat(fmt.Sprintln(seed, "at", text.Len()), 100))
	}
	return text.String()[:size]
}

func node(path string, mode uint32, content string) item {
	n := uint32(len(path))
	return item{path: path, File: format.File{
		Mode: mode, UID: 1000 + n, GID: 4_000_000_000 + n, Links: 1, Content: content, Xattrs: map[string]string{},
		Atime: format.Time{Sec: -1e9 - int64(n), Nsec: n}, Mtime: format.Time{Sec: 1<<33 + int64(n), Nsec: 999_999_999 - n},
	}}
}

func dir(path string) item           { return node(path, syscall.S_IFDIR|0o751, "") }
func file(path, content string) item { return node(path, syscall.S_IFREG|0o640, content) }

func patched(path string, size int, writes ...write) item {
	content := make([]byte, size)
	for _, w := range writes {
		copy(content[w.at:], w.data)
	}
	it := file(path, string(content))
	it.writes = writes
	return it
}

func dots(n int) (writes []write) {
	for i := range n {
		writes = append(writes, write{i * 8192, fmt.Sprint("dot ", i%7)})
	}
	return writes
}

func object(path string, parts ...string) item {
	it := file(path, strings.Join(parts, ""))
	it.parts, it.Xattrs["user.s3.content-type"] = parts, "text/plain"
	it.MD5 = fmt.Sprintf("%x", md5.Sum([]byte(it.Content)))
	if len(parts) > 1 {
		var sums []byte
		for _, part := range parts {
			sum := md5.Sum([]byte(part))
			sums = append(sums, sum[:]...)
		}
		it.MD5, it.Parts = fmt.Sprintf("%x", md5.Sum(sums)), uint64(len(parts))
	}
	return it
}

// homeItems are in the bucket that has a snapshot.
func homeItems() []item {
	attributed := file("home/attributed", "with attributes\n")
	attributed.Xattrs = map[string]string{
		"user.empty": "", "trusted.binary": noise("xattr", 300),
		"system.posix_acl_access": "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\x07\x00\x00\x00" +
			"\x04\x00\x04\x00\xff\xff\xff\xff" + "\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff",
	}
	linked := file("home/linked", prose("linked", 3000))
	linked.Links = 2
	link := linked
	link.path, link.sameAs = "home/sub/link", linked.path
	char, block := node("home/char", syscall.S_IFCHR|0o600, ""), node("home/block", syscall.S_IFBLK|0o600, "")
	char.Rdev, block.Rdev = 0x103, 0x12300845
	return []item{
		dir("home"), dir("home/sub"), attributed, linked, link, char, block,
		file("home/empty", ""), file("home/not UTF-8: \xff\xfe\n", "inline\n"),
		node("home/setuid", syscall.S_IFREG|0o6755, "#!/bin/sh\n"),
		node("home/symlink", syscall.S_IFLNK|0o777, "sub/link"),
		node("home/fifo", syscall.S_IFIFO|0o600, ""), node("home/socket", syscall.S_IFSOCK|0o700, ""),
		file("home/noise", noise("noise", 17_000)), file("home/prose", prose("prose", 3<<20)),
		patched("home/overwritten", 9000, write{0, prose("before", 9000)}, write{4000, "after"}),
		patched("home/sparse", 400*8192+5, dots(400)...), // more extents than one level of pieces holds
	}
}

func objectItems() []item {
	return []item{
		dir("objects"), object("objects/small", "an inline object\n"), object("objects/single", prose("single", 5000)),
		object("objects/multipart", prose("first", 7000), prose("second", 100)),
	}
}

// An unclean store has these in its journal alone: the first lot flushed, the second not.
func flushedItems() []item {
	return []item{dir("late"), file("late/rides", prose("rides", 2000)), file("late/framed", prose("framed", 2<<20))}
}

func unflushedItems() []item {
	return []item{file("late/raw", noise("raw", 17_000)), file("late/rides too", prose("rides too", 2000))}
}

const (
	snapshotPath = "_snapshots/home/first"
	keepUntil    = 1 << 35
	// The bucket "objects" has an unfinished upload, with one part.
	uploadKey, uploadPart = "unfinished", 7
)

var (
	uploadContent = prose("unfinished", 4000)
	wantRules     = map[string]format.Rules{
		"_snapshots": {Policy: 1},
		snapshotPath: {Policy: 1, KeepUntil: keepUntil},
		"objects":    {Policy: 4 | 8, MaxSize: 1 << 30, Password: "\x01" + noise("password", 48)},
	}
)

func (f fixture) items() []item {
	items := slices.Concat(homeItems(), objectItems())
	for _, it := range homeItems() {
		it.path = snapshotPath + strings.TrimPrefix(it.path, "home")
		it.sameAs = strings.Replace(it.sameAs, "home", snapshotPath, 1)
		items = append(items, it)
	}
	if f.unclean {
		items = slices.Concat(items, flushedItems(), unflushedItems())
	}
	return items
}
