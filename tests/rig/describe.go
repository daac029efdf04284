package rig

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// Entry is all that a faithful copy keeps of a name.
type Entry struct {
	Mode     fs.FileMode
	UID, GID uint32
	Links    uint64
	SameAs   string // the inode's first name in the tree
	Mtime    syscall.Timespec
	Xattrs   string
	Content  string // size and digest, link target or device number
}

// Describe reads everything in the tree.
func (d Tree) Describe() map[string]Entry {
	d.t.Helper()
	entries, firstNames := map[string]Entry{}, map[uint64]string{}
	Must(d.t, filepath.Walk(d.Dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		name, st := "."+strings.TrimPrefix(path, d.Dir), info.Sys().(*syscall.Stat_t)
		if firstNames[st.Ino] == "" {
			firstNames[st.Ino] = name
		}
		xattrs, xattrErr := Xattrs(path)
		content, err := describeContent(path, info)
		entries[name] = Entry{info.Mode(), st.Uid, st.Gid, uint64(st.Nlink), firstNames[st.Ino], st.Mtim, xattrs, content} //nolint:unconvert // 32 bits on arm64
		return errors.Join(xattrErr, err)
	}))
	return entries
}

func describeContent(path string, info fs.FileInfo) (string, error) {
	switch info.Mode().Type() {
	case fs.ModeSymlink:
		return os.Readlink(path)
	case 0:
		f, err := os.Open(path)
		if err != nil {
			return "", err
		}
		digest, err := digestData(f)
		return fmt.Sprintf("size %d, %.8x", info.Size(), digest), errors.Join(err, f.Close())
	}
	return fmt.Sprint("device ", info.Sys().(*syscall.Stat_t).Rdev), nil
}

// digestData skips holes, as files may be vast, and does not tell them from zeros.
func digestData(f *os.File) ([]byte, error) {
	const step = 64 << 10
	digest, buf := sha256.New(), make([]byte, step)
	for at := int64(0); ; at += step {
		data, err := f.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return digest.Sum(nil), nil
		} else if err != nil {
			return nil, err
		}
		at = data / step * step
		n, err := f.ReadAt(buf, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if bytes.Count(buf[:n], []byte{0}) < n {
			fmt.Fprint(digest, at, ":")
			digest.Write(buf[:n])
		}
	}
}

// Xattrs lists the extended attributes of a path as name="value", in order.
func Xattrs(path string) (string, error) {
	buf := make([]byte, 64<<10)
	n, err := unix.Llistxattr(path, buf)
	if err != nil {
		return "", fmt.Errorf("listxattr %s: %w", path, err)
	}
	pairs := strings.FieldsFunc(string(buf[:n]), func(c rune) bool { return c == 0 })
	slices.Sort(pairs)
	for i, name := range pairs {
		if n, err = unix.Lgetxattr(path, name, buf); err != nil {
			return "", fmt.Errorf("getxattr %s %s: %w", path, name, err)
		}
		pairs[i] = fmt.Sprintf("%s=%q", name, buf[:n])
	}
	return strings.Join(pairs, " "), nil
}

// RequireSame fails the test unless two descriptions agree.
func RequireSame(t testing.TB, got, want map[string]Entry) {
	t.Helper()
	all := maps.Clone(got)
	maps.Copy(all, want)
	var differences []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if got[name] != want[name] {
			differences = append(differences, fmt.Sprintf("%q:\n   got %+v\n  want %+v", name, got[name], want[name]))
		}
	}
	if n := len(differences); n > 0 {
		t.Fatalf("%d names differ\n%s", n, strings.Join(differences[:min(n, 10)], "\n"))
	}
}
