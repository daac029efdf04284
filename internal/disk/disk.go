// Package disk is the seam between the store and the host's filesystem. Every
// call is relative to an open directory and follows no symlink, and a test can
// put a disk that fails or forgets in place of the real one.
package disk

import (
	"errors"
	"io"
	"io/fs"
	"syscall"
)

// Dir is an open directory. Names are single path components.
type Dir interface {
	// Path names the directory in messages.
	Path() string
	// Reopen opens whatever the directory's path names now.
	Reopen() (Dir, error)
	Sub(name string) (Dir, error)
	Mkdir(name string) error
	// Open takes the os.O_ flags and Uncached. It never blocks on a FIFO or a
	// device, and what it creates is private to the owner.
	Open(name string, flag int) (File, error)
	// Stat describes an entry, or with "." the directory itself.
	Stat(name string) (Info, error)
	List() ([]string, error)
	Rename(from, to string) error
	// Link gives the file that is called name in src the name to here.
	Link(src Dir, name, to string) error
	Remove(name string) error
	Space() (Space, error)
	// Sync makes the directory's entries durable.
	Sync() error
	io.Closer
}

// File is an open file. It is safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	Truncate(size int64) error
	// Allocate claims disk blocks for the first size bytes, growing the file.
	Allocate(size int64) error
	Stat() (Info, error)
	// Sync makes the file's bytes and size durable.
	Sync() error
	io.Closer
}

// Uncached is a flag to Dir.Open. It keeps large transfers out of the host's
// page cache where the host can do that, provided that the buffer's address and
// the file offset agree modulo Align.
const Uncached = 1 << 30

// Align is the unit of uncached transfers.
const Align = 4096

// Identity tells one file from every other that exists at the same time.
type Identity struct{ Dev, Ino uint64 }

// Info is what a stat reports.
type Info struct {
	Identity
	Type    fs.FileMode // the type bits only; zero for a regular file
	Size    int64
	Changed int64 // ctime in Unix nanoseconds
}

// Space is the size of a filesystem and the part of it that we may still use.
type Space struct{ Total, Free uint64 }

// Flush says how Sync reaches the medium.
type Flush uint8

// The ways to flush.
const (
	Fsync Flush = iota
	Fdatasync
	NoFlush
)

// FlushError is a failed Sync. The host has forgotten which bytes it lost, so
// trying again proves nothing, whatever the cause.
type FlushError struct{ Err error }

func (e *FlushError) Error() string { return e.Err.Error() }
func (e *FlushError) Unwrap() error { return e.Err }

// IsFull reports whether err says only that there is no room, so that the same
// call can be tried again when there is.
func IsFull(err error) bool {
	if err == nil {
		return false
	}
	var flush *FlushError
	return (errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)) && !errors.As(err, &flush)
}
