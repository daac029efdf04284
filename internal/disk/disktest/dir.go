package disktest

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/qssfs/qssfs/internal/disk"
)

type entries map[string]*node

// names is a directory: what it lists, and how it came to that from what is durable.
type names struct {
	live, durable entries
	pending       []move
}

// move is one atomic change of a directory. Without from it makes a name, and
// without to it removes one.
type move struct {
	from, to       string
	node, replaced *node
}

func (e entries) apply(m move) {
	delete(e, m.from)
	if m.to != "" {
		e[m.to] = m.node
	}
}

func (n *names) sync() {
	for _, m := range n.pending {
		n.durable.apply(m)
	}
	n.pending = nil
}

type dir struct{ handle }

func (d *dir) join(name string) string { return path.Join(d.path, name) }

func (d *dir) lookup(name string) (*node, error) {
	if name == "." {
		return d.node, nil
	}
	if n := d.node.names.live[name]; n != nil {
		return n, nil
	}
	return nil, syscall.ENOENT
}

// vacant checks that name can be made.
func (d *dir) vacant(name string) error {
	if _, err := d.lookup(name); err == nil {
		return syscall.EEXIST
	}
	switch {
	case name == "" || strings.Contains(name, "/"):
		return syscall.ENOENT
	case len(name) > 255:
		return syscall.ENAMETOOLONG
	}
	return nil
}

func (d *dir) move(from, to string, n *node) {
	names := d.node.names
	m := move{from: from, to: to, node: n, replaced: names.live[to]}
	names.live.apply(m)
	names.pending = append(names.pending, m)
	if to != "" {
		d.disk.hold(n)
	}
	if from != "" {
		d.disk.release(n)
	}
	if m.replaced != nil {
		d.disk.release(m.replaced)
		d.disk.touch(m.replaced)
	}
	d.disk.touch(n)
	d.disk.touch(d.node)
}

func (d *dir) Path() string { return d.path }

func (d *dir) Reopen() (disk.Dir, error) {
	return d.descend(OpReopen, d.path, d.disk.root, strings.Split(d.path, "/")...)
}

func (d *dir) Sub(name string) (disk.Dir, error) {
	return d.descend(OpSub, d.join(name), d.node, name)
}

func (d *dir) descend(op Op, path string, n *node, steps ...string) (sub disk.Dir, err error) {
	err = d.call(op, path, func() error {
		for _, name := range steps {
			if name == "" || name == "." {
				continue
			}
			if n = n.names.live[name]; n == nil {
				return syscall.ENOENT
			}
			if n.names == nil {
				return syscall.ENOTDIR
			}
		}
		sub = &dir{d.disk.open(n, path)}
		return nil
	})
	return sub, err
}

func (d *dir) Mkdir(name string) error {
	return d.call(OpMkdir, d.join(name), func() error {
		if err := d.vacant(name); err != nil {
			return err
		}
		if d.disk.free() == 0 {
			return syscall.ENOSPC
		}
		d.move("", name, d.disk.newNode(true))
		return nil
	})
}

func (d *dir) Open(name string, flag int) (f disk.File, err error) {
	access, path := flag&syscall.O_ACCMODE, d.join(name)
	err = d.call(OpOpen, path, func() error {
		n, err := d.lookup(name)
		if flag&os.O_CREATE != 0 && (err != nil || flag&os.O_EXCL != 0) {
			if err = d.vacant(name); err == nil {
				n = d.disk.newNode(false)
				d.move("", name, n)
			}
		}
		if err != nil {
			return err
		}
		if n.names != nil && (access != os.O_RDONLY || flag&(os.O_CREATE|os.O_TRUNC) != 0) {
			return syscall.EISDIR
		}
		opened := &file{handle: d.disk.open(n, path), access: access}
		if flag&os.O_TRUNC != 0 {
			opened.truncate(0)
		}
		f = opened
		return nil
	})
	return f, err
}

func (d *dir) Stat(name string) (info disk.Info, err error) {
	err = d.call(OpStat, d.join(name), func() error {
		n, err := d.lookup(name)
		if err == nil {
			info = n.info()
		}
		return err
	})
	return info, err
}

func (d *dir) List() (list []string, err error) {
	err = d.call(OpList, d.path, func() error {
		list = slices.Sorted(maps.Keys(d.node.names.live))
		return nil
	})
	return list, err
}

func (d *dir) Rename(from, to string) error {
	return d.call(OpRename, d.join(from), func() error {
		n, old := d.node.names.live[from], d.node.names.live[to]
		switch {
		case n == nil:
			return syscall.ENOENT
		case old == n: // two links of one file: POSIX leaves both
			return nil
		case old == nil:
			if err := d.vacant(to); err != nil {
				return err
			}
		case old.names == nil && n.names != nil:
			return syscall.ENOTDIR
		case old.names != nil && n.names == nil:
			return syscall.EISDIR
		case old.names != nil && len(old.names.live) > 0:
			return syscall.ENOTEMPTY
		}
		d.move(from, to, n)
		return nil
	})
}

func (d *dir) Link(src disk.Dir, name, to string) error {
	return d.call(OpLink, d.join(to), func() error {
		from, ok := src.(*dir)
		if !ok || from.disk != d.disk {
			return syscall.EXDEV
		}
		if from.closed {
			return os.ErrClosed
		}
		n, err := from.lookup(name)
		if err != nil {
			return err
		}
		if err := d.vacant(to); err != nil {
			return err
		}
		if n.names != nil {
			return syscall.EPERM
		}
		d.move("", to, n)
		return nil
	})
}

func (d *dir) Remove(name string) error {
	return d.call(OpRemove, d.join(name), func() error {
		n, err := d.lookup(name)
		if err != nil {
			return err
		}
		if n.names != nil {
			return syscall.EISDIR
		}
		d.move(name, "", n)
		return nil
	})
}

func (d *dir) Space() (space disk.Space, err error) {
	err = d.call(OpSpace, d.path, func() error {
		space = disk.Space{Total: uint64(d.disk.capacity * pageSize), Free: uint64(d.disk.free() * pageSize)}
		return nil
	})
	return space, err
}

func (d *dir) Sync() error {
	return d.call(OpSyncDir, d.path, func() error {
		d.node.names.sync()
		return nil
	})
}
