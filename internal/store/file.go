package store

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/qssfs/qssfs/meta"
)

// file is the state of a file that is being written or changed.
type file struct {
	s     *Store
	ino   Ino
	users int // the table's lock guards it

	mu     sync.Mutex
	writer writer
	draft  *draft // nil when every write is committed
	// newborn is set while the handle that created the file is open. It may then be
	// written even in a write-once bucket.
	newborn bool
	// timeSet keeps the kernel's late writes of mapped pages off an mtime that was set.
	timeSet bool

	shown shown // the table's lock guards it
}

// draft is what a file's uncommitted writes have made of it.
type draft struct {
	shown
	since        time.Time
	inline       bool // the content is data, and not in the writer
	data         []byte
	mode, gid    uint32
	capabilities bool // the file has some, which a write takes away
}

// shown is the part of a draft that others see.
type shown struct {
	dirty        bool
	size, growth uint64
	written      uint64 // in all
	from, to     uint64 // nothing outside has changed
	mtime, ctime meta.Time
	realm        Ino
}

type fileTable struct {
	mu    sync.Mutex
	files map[Ino]*file
}

// useFile returns an inode's file, to be released.
func (s *Store) useFile(ino Ino) *file {
	t := &s.files
	t.mu.Lock()
	defer t.mu.Unlock()
	f := t.files[ino]
	if f == nil {
		if t.files == nil {
			t.files = map[Ino]*file{}
		}
		f = &file{s: s, ino: ino, writer: writer{queue: queue{s: s}}}
		t.files[ino] = f
	}
	f.users++
	return f
}

// release ends a use. The last one commits what is left, or has to drop it.
func (f *file) release() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	t := &f.s.files
	t.mu.Lock()
	last := f.users == 1
	if !last {
		f.users--
	}
	t.mu.Unlock()
	if !last {
		return nil
	}
	err := f.finish()
	f.writer.discard()
	f.clean()
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.users--; f.users == 0 {
		delete(t.files, f.ino)
	}
	return err
}

// withFile runs change while no write to an inode is uncommitted or under way.
func (s *Store) withFile(ino Ino, change func(*file) error) error {
	f := s.useFile(ino)
	f.mu.Lock()
	err := f.flush()
	if err == nil {
		err = change(f)
	}
	f.mu.Unlock()
	if released := f.release(); err == nil {
		return released
	}
	return err
}

// flushFile commits an inode's writes, if it has any.
func (s *Store) flushFile(ino Ino) error {
	if !s.files.shown(ino).dirty {
		return nil
	}
	return s.withFile(ino, func(*file) error { return nil })
}

// flushFiles commits every write so far.
func (s *Store) flushFiles() (err error) {
	for _, ino := range s.files.inodes() {
		err = errors.Join(err, s.flushFile(ino))
	}
	return err
}

// draftAge is how long writes to a file that stays open may go uncommitted.
const draftAge = 5 * time.Second

func (s *Store) flushOldDrafts() {
	for _, ino := range s.files.inodes() {
		f := s.useFile(ino)
		f.mu.Lock()
		if f.draft != nil && time.Since(f.draft.since) < draftAge {
			s.chores.drafts.kick()
		} else {
			_ = f.flush() // the draft stays, and its writer's close or fsync meets the error
		}
		f.mu.Unlock()
		if err := f.release(); err != nil {
			s.log.Error("writes were lost", "file", s.PathOf(ino), "cause", err)
		}
	}
}

func (t *fileTable) inodes() []Ino {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.files))
}

func (t *fileTable) shown(ino Ino) shown {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f := t.files[ino]; f != nil {
		return f.shown
	}
	return shown{}
}

func (f *file) show(sh shown) {
	f.s.files.mu.Lock()
	defer f.s.files.mu.Unlock()
	f.shown = sh
}

func (f *file) clean() {
	f.draft = nil
	f.show(shown{})
}

// growth returns what uncommitted writes will add to a realm that has a limit.
func (t *fileTable) growth(root Ino, r *realm) (bytes uint64) {
	if r.MaxSize == 0 {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range t.files {
		if f.shown.realm == root {
			bytes += f.shown.growth
		}
	}
	return bytes
}
