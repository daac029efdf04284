package disktest

import (
	"cmp"
	"io"
	"os"
	"syscall"

	"github.com/qssfs/qssfs/internal/disk"
)

type file struct {
	handle
	access int // os.O_RDONLY, O_WRONLY or O_RDWR
}

func (f *file) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.call(OpRead, f.path, func() error {
		switch {
		case off < 0:
			return syscall.EINVAL
		case f.access == os.O_WRONLY:
			return syscall.EBADF
		case f.node.names != nil:
			return syscall.EISDIR
		}
		live := f.node.bytes.live
		for at := off; n < len(p) && at < live.size; at = off + int64(n) {
			rest := live.pages.at(at / pageSize)[at%pageSize:]
			n += copy(p[n:], rest[:min(int64(len(rest)), live.size-at)])
		}
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, off int64) (n int, err error) {
	err = f.callAnyway(OpWrite, f.path, func(injected error) error {
		switch {
		case off < 0:
			return syscall.EINVAL
		case f.access == os.O_RDONLY:
			return syscall.EBADF
		case injected != nil:
			p = p[:len(p)/2]
		}
		f.disk.touch(f.node)
		c := &f.node.bytes
		for at := off; n < len(p); at = off + int64(n) {
			if err := f.claim(at / pageSize); err != nil {
				return cmp.Or(injected, err)
			}
			written := *c.live.pages[at/pageSize]
			n += copy(written[at%pageSize:], p[n:])
			c.put(at/pageSize, &written)
			c.live.size = max(c.live.size, off+int64(n))
		}
		return injected
	})
	return n, err
}

// claim finds room for a page, if it is a hole.
func (f *file) claim(i int64) error {
	if f.node.bytes.live.pages[i] == nil {
		if f.disk.free() == 0 {
			return syscall.ENOSPC
		}
		f.disk.used++
		f.node.bytes.put(i, zeroPage)
	}
	return nil
}

func (f *file) Truncate(size int64) error {
	return f.call(OpTruncate, f.path, func() error {
		if size < 0 || f.access == os.O_RDONLY {
			return syscall.EINVAL
		}
		f.truncate(size)
		return nil
	})
}

func (f *file) truncate(size int64) {
	before := f.node.room()
	f.node.bytes.truncate(size)
	f.disk.used += f.node.room() - before
	f.disk.touch(f.node)
}

// Allocate keeps what it got before the disk filled, as ext4 does.
func (f *file) Allocate(size int64) error {
	return f.call(OpAllocate, f.path, func() error {
		switch {
		case size <= 0:
			return syscall.EINVAL
		case f.access == os.O_RDONLY:
			return syscall.EBADF
		}
		f.disk.touch(f.node)
		live := &f.node.bytes.live
		for i := range pagesIn(size) {
			if err := f.claim(i); err != nil {
				return err
			}
			live.size = max(live.size, min(size, (i+1)*pageSize))
		}
		return nil
	})
}

func (f *file) Stat() (info disk.Info, err error) {
	err = f.call(OpStat, f.path, func() error {
		info = f.node.info()
		return nil
	})
	return info, err
}

func (f *file) Sync() error {
	return f.callAnyway(OpSync, f.path, func(injected error) error {
		if injected != nil {
			clear(f.node.bytes.dirty)
			return injected
		}
		f.node.sync()
		return nil
	})
}
