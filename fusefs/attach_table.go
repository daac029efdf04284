package fusefs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Mount is one line of the kernel's mount table.
type Mount struct {
	Source string // for one of ours, the store's absolute path
	Dir    string
	Root   string // the directory shown at Dir: "/", but for a bind mount
	Device string // major:minor, which bind mounts share
	Ours   bool
	Owner  uint32 // for one of ours, the user who mounted it
}

// MountTable is the mounts that this process can see, oldest first.
type MountTable []Mount

// ReadMountTable asks the kernel and touches no mount, so a daemon may call it.
func ReadMountTable() (MountTable, error) {
	text, err := os.ReadFile("/proc/self/mountinfo")
	return parseMountTable(string(text)), err
}

// parseMountTable reads lines of the form
//
//	id parent major:minor root dir options [tags...] - type source options
func parseMountTable(text string) MountTable {
	var table MountTable
	for line := range strings.Lines(text) {
		before, after, _ := strings.Cut(line, " - ")
		mount, super := strings.Split(before, " "), strings.Split(after, " ")
		if len(mount) < 5 || len(super) < 3 {
			continue
		}
		_, owner, _ := strings.Cut(super[2], ",user_id=")
		owner, _, _ = strings.Cut(owner, ",")
		uid, _ := strconv.ParseUint(owner, 10, 32) // only FUSE mounts have one
		table = append(table, Mount{
			Source: unescapeMountField(super[1]),
			Dir:    unescapeMountField(mount[4]),
			Root:   unescapeMountField(mount[3]),
			Device: mount[2],
			Ours:   super[0] == mountType,
			Owner:  uint32(uid),
		})
	}
	return table
}

// unescapeMountField undoes the kernel's three-digit octal escapes.
func unescapeMountField(field string) string {
	var plain []byte
	for i := 0; i < len(field); i++ {
		c := field[i]
		if c == '\\' && i+4 <= len(field) {
			if code, err := strconv.ParseUint(field[i+1:i+4], 8, 8); err == nil {
				c, i = byte(code), i+3
			}
		}
		plain = append(plain, c)
	}
	return string(plain)
}

// Holding returns the mount that serves an absolute path with no symlinks.
func (t MountTable) Holding(path string) Mount {
	var found Mount
	for _, m := range t {
		if rel, err := filepath.Rel(m.Dir, path); err == nil && filepath.IsLocal(rel) && len(m.Dir) >= len(found.Dir) {
			found = m
		}
	}
	return found
}

// At returns our mount on exactly dir, unless another covers it.
func (t MountTable) At(dir string) (Mount, bool) {
	m := t.Holding(dir)
	return m, m.Ours && m.Dir == dir
}

// Of returns our mounts of a store.
func (t MountTable) Of(store string) []Mount {
	return slices.DeleteFunc(slices.Clone(t), func(m Mount) bool { return !m.Ours || m.Source != store })
}

// Dead reports whether the mount's daemon has gone. It asks the mount with
// statfs, which the kernel never answers from a cache.
func (m Mount) Dead() bool {
	err := unix.Statfs(m.Dir, new(unix.Statfs_t))
	return errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED)
}

// Abort fails every request to the mount, now and later.
func (m Mount) Abort() error {
	if os.Geteuid() == 0 {
		// This aborts first, and then unmounts if it can.
		if err := unix.Unmount(m.Dir, unix.MNT_FORCE|unix.UMOUNT_NOFOLLOW); !errors.Is(err, unix.EBUSY) {
			return err
		}
		return nil
	}
	_, minor, _ := strings.Cut(m.Device, ":")
	return os.WriteFile(filepath.Join("/sys/fs/fuse/connections", minor, "abort"), []byte("1"), 0)
}

// RaiseReadAhead lets the kernel read ahead by 1 MiB. It needs root, and must
// follow INIT, which can only lower the 128 KiB that a mount starts with.
func (m Mount) RaiseReadAhead() error {
	return os.WriteFile(filepath.Join("/sys/class/bdi", m.Device, "read_ahead_kb"), []byte("1024"), 0)
}
