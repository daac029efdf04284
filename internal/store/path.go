package store

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// resolve follows a path from the root. It follows no symlink, and takes no "..".
func (s *Store) resolve(r meta.Reader, path string) (Attr, error) {
	e := meta.Entry{Ino: Root, Type: syscall.S_IFDIR}
	for name := range strings.SplitSeq(path, "/") {
		if name == "" || name == "." {
			continue
		}
		if e.Type != syscall.S_IFDIR {
			return Attr{}, syscall.ENOTDIR
		}
		var found bool
		var err error
		if e, found, err = findEntry(r, e.Ino, name); err != nil {
			return Attr{}, err
		} else if !found {
			return Attr{}, syscall.ENOENT
		}
	}
	attr, err := s.attr(r, e.Ino)
	return attr, lost(e.Ino, err)
}

// Resolve returns the inode at a path from the root. It follows no symlink.
func (s *Store) Resolve(path string) (attr Attr, err error) {
	err = s.db.View(func(r meta.Reader) (err error) {
		attr, err = s.resolve(r, path)
		return err
	})
	return attr, err
}

// PathOf returns one of an inode's paths for a message, or else its number. It
// searches the directories on the way, so it is not for every request.
func (s *Store) PathOf(ino Ino) string {
	var names []string
	for at := ino; at != Root; {
		name, parent := s.nameOf(at)
		if name == "" || len(names) > 4096 {
			return fmt.Sprintf("inode %d", ino)
		}
		names, at = append(names, name), parent
	}
	slices.Reverse(names)
	return "/" + strings.Join(names, "/")
}

func (s *Store) nameOf(ino Ino) (name string, parent Ino) {
	attr, err := s.Stat(ino)
	if ino == snapshotsIno {
		return SnapshotsName, Root
	}
	for after, more := uint64(0), err == nil; more && name == ""; {
		more = false
		err = s.List(attr.Parent, Listing{After: after, Before: endOfListing, Limit: 1024}, func(e DirEntry, _ *Attr) bool {
			if after, more = e.Position, true; e.Ino == ino {
				name = e.Name
			}
			return name == ""
		})
		more = more && err == nil
	}
	return name, attr.Parent
}

// endOfListing is past every position.
const endOfListing = 1<<63 - 1
