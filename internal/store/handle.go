package store

import (
	"sync"
	"sync/atomic"

	"github.com/qssfs/qssfs/meta"
)

// Handle is an open regular file. The file stays, even with no name, until the
// handle is closed. A Handle is safe for concurrent use.
type Handle struct {
	s       *Store
	ino     Ino
	created bool
	size    uint64
	file    atomic.Pointer[file] // from the first write on
	opening sync.Mutex
	ahead   readAhead
}

// OpenFile opens a regular file.
func (s *Store) OpenFile(ino Ino) (*Handle, error) {
	return s.openFile(ino, func(meta.Reader, *meta.Object) error { return nil })
}

// OpenForWriting is OpenFile that refuses a file whose content may not change.
func (s *Store) OpenForWriting(ino Ino) (*Handle, error) {
	if err := s.writable(); err != nil {
		return nil, err
	}
	return s.openFile(ino, func(r meta.Reader, obj *meta.Object) error {
		rm, err := loadRealm(r, obj.Realm)
		if err != nil {
			return err
		}
		return rm.permits(altering)
	})
}

func (s *Store) openFile(ino Ino, allow func(meta.Reader, *meta.Object) error) (h *Handle, err error) {
	err = s.db.View(func(r meta.Reader) error {
		var obj meta.Object
		err := loadObject(r, ino, &obj)
		if err == nil {
			err = mustBeRegular(&obj)
		}
		if err == nil {
			err = allow(r, &obj)
		}
		if err == nil {
			h = s.newHandle(ino)
			h.size = obj.Size
		}
		return err
	})
	return h, err
}

// OpenedSize returns the file's committed size when OpenFile opened it.
func (h *Handle) OpenedSize() uint64 { return h.size }

// newHandle must run where the inode cannot be reaped: in a view, or under a hold.
func (s *Store) newHandle(ino Ino) *Handle {
	s.holds.take(ino)
	return &Handle{s: s, ino: ino}
}

// OpenCreated opens a file that the caller has just created, and holds.
func (s *Store) OpenCreated(ino Ino) *Handle {
	h := s.newHandle(ino)
	h.created = true
	f := h.writing()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.newborn = true
	return h
}

func (h *Handle) writing() *file {
	if f := h.file.Load(); f != nil {
		return f
	}
	h.opening.Lock()
	defer h.opening.Unlock()
	if h.file.Load() == nil {
		h.file.Store(h.s.useFile(h.ino))
	}
	return h.file.Load()
}

// ExpectLateWrites says that the file may be mapped and changed, long before the
// writes arrive.
func (h *Handle) ExpectLateWrites() { h.writing() }

// Write accepts all of data or none. Others read it at once; it is committed by
// the next Flush, or a few seconds later.
func (h *Handle) Write(data []byte, offset uint64) error {
	return h.Submit(&Write{Data: data, Offset: offset})
}

// Submit is Write with more to say.
func (h *Handle) Submit(w *Write) error { return h.writing().write(w) }

// Flush commits the file's writes, through whichever handle they came. They then
// survive the death of the process.
func (h *Handle) Flush() error { return h.s.flushFile(h.ino) }

// Sync is Flush that also makes them survive a power cut.
func (h *Handle) Sync() error {
	if err := h.Flush(); err != nil {
		return err
	}
	return h.s.Sync()
}

// Close ends the handle, and is the last chance to hear that writes were lost.
func (h *Handle) Close() (err error) {
	h.ahead.stop(h.s)
	if f := h.file.Load(); f != nil {
		f.mu.Lock()
		f.newborn = f.newborn && !h.created
		f.timeSet = false
		f.mu.Unlock()
		err = f.release()
	}
	h.s.Forget(h.ino, 1)
	return err
}
