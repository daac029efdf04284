// Package disktest is a disk in memory that fails, fills up and forgets on
// request. It promises no more than POSIX does: a file's Sync does not make its
// name durable, nor a directory's Sync the bytes of its files.
package disktest

import (
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/qssfs/qssfs/internal/disk"
)

// Op names a method of disk.Dir or disk.File.
type Op string

// The calls that a Hook sees.
const (
	OpReopen   Op = "reopen"
	OpSub      Op = "sub"
	OpMkdir    Op = "mkdir"
	OpOpen     Op = "open"
	OpStat     Op = "stat"
	OpList     Op = "list"
	OpRename   Op = "rename" // with the old name
	OpLink     Op = "link"   // with the new name
	OpRemove   Op = "remove"
	OpSpace    Op = "space"
	OpSyncDir  Op = "syncdir"
	OpRead     Op = "read"
	OpWrite    Op = "write"
	OpTruncate Op = "truncate"
	OpAllocate Op = "allocate"
	OpSync     Op = "sync"
	OpClose    Op = "close"
)

// A Hook runs before each call, on the caller's goroutine and with no lock held,
// so it may block or use the Disk. An open file goes by the path it was opened
// with; the root is "/".
//
// An error fails the call, which then has no effect, except that a write stores
// its first half, a Close still closes, and a file's Sync gives up on the
// unflushed bytes as Linux does: they still read, but no later Sync saves them.
type Hook func(op Op, path string) error

// FailAt returns a Hook that fails the nth call with err, counting from 1.
func FailAt(n int, err error) Hook {
	var calls atomic.Int64
	return func(Op, string) error {
		if calls.Add(1) == int64(n) {
			return err
		}
		return nil
	}
}

// Disk is a filesystem. It is safe for concurrent use.
type Disk struct {
	hook atomic.Pointer[Hook]

	mu       sync.Mutex // guards the rest, and every node and handle
	root     *node
	lastIno  uint64
	clock    int64 // the latest ctime
	capacity int64 // in pages
	used     int64
	handles  int
}

// New returns an empty disk of 1 TiB.
func New() *Disk {
	d := &Disk{capacity: 1 << 40 / pageSize}
	d.root = d.newNode(true)
	return d
}

// Root opens the top directory.
func (d *Disk) Root() disk.Dir {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &dir{d.open(d.root, "/")}
}

// SetHook replaces the hook, which may be nil.
func (d *Disk) SetHook(hook Hook) { d.hook.Store(&hook) }

// SetCapacity resizes the disk, even to less than is in use. Files take room in
// pages of 4 KiB, a directory takes one, and holes and names take none.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = bytes / pageSize
}

// Used returns how many bytes are taken.
func (d *Disk) Used() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used * pageSize
}

// Handles returns how many files and directories are open.
func (d *Disk) Handles() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.handles
}

func (d *Disk) free() int64 { return max(d.capacity-d.used, 0) }

// node is an inode: a directory if it has names, else a file.
type node struct {
	ino     uint64
	changed int64
	holders int // names and handles; with none, its room is free
	names   *names
	bytes   contents
}

func (d *Disk) newNode(isDir bool) *node {
	d.lastIno++
	n := &node{ino: d.lastIno}
	if isDir {
		n.names = &names{live: entries{}, durable: entries{}}
	} else {
		n.bytes = settled(image{pages: pages{}})
	}
	d.touch(n)
	return n
}

func (d *Disk) touch(n *node) {
	d.clock = max(d.clock+1, time.Now().UnixNano())
	n.changed = d.clock
}

// room is the number of pages that n takes.
func (n *node) room() int64 {
	if n.names != nil {
		return 1
	}
	return int64(len(n.bytes.live.pages))
}

func (d *Disk) hold(n *node) {
	if n.holders++; n.holders == 1 && n != d.root {
		d.used += n.room()
	}
}

func (d *Disk) release(n *node) {
	if n.holders--; n.holders == 0 && n != d.root {
		d.used -= n.room()
	}
}

func (n *node) info() disk.Info {
	info := disk.Info{Identity: disk.Identity{Dev: 1, Ino: n.ino}, Size: n.bytes.live.size, Changed: n.changed}
	if n.names != nil {
		info.Type = fs.ModeDir
	}
	return info
}

// handle is an open file or directory.
type handle struct {
	disk   *Disk
	node   *node
	path   string
	closed bool
}

func (d *Disk) open(n *node, path string) handle {
	d.hold(n)
	d.handles++
	return handle{disk: d, node: n, path: path}
}

// call runs the hook and then, if that allows it, do under the disk's lock.
func (h *handle) call(op Op, path string, do func() error) error {
	return h.callAnyway(op, path, func(injected error) error {
		if injected != nil {
			return injected
		}
		return do()
	})
}

// callAnyway is call for an operation that has an effect even when it fails.
func (h *handle) callAnyway(op Op, path string, do func(injected error) error) error {
	var injected error
	if hook := h.disk.hook.Load(); hook != nil && *hook != nil {
		injected = (*hook)(op, path)
	}
	h.disk.mu.Lock()
	defer h.disk.mu.Unlock()
	err := fs.ErrClosed
	if !h.closed {
		err = do(injected)
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: path, Err: err}
	}
	return nil
}

func (h *handle) Close() error {
	return h.callAnyway(OpClose, h.path, func(injected error) error {
		h.closed = true
		h.disk.handles--
		h.disk.release(h.node)
		return injected
	})
}
