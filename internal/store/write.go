package store

import (
	"slices"
	"syscall"
	"time"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// MaxFileSize bounds a file.
const MaxFileSize = 1 << 50

// A file's writes are committed unasked in steps of these sizes, which bound their
// memory. Each step waits for the end of the next, by when its blocks are on the disk.
const (
	commitBytes = 32 << 20
	commitEdits = 8192
)

// Headroom is how much of a Write's Buffer should lie before its Data.
const Headroom = cas.MaxBlock

// Write is one write to a file.
type Write struct {
	Data   []byte
	Offset uint64
	// Late says that these are mapped pages, which were changed some time ago.
	Late bool
	// Unprivileged, if not nil, is a user whose write takes away the setuid and setgid bits.
	Unprivileged User
	// Buffer, if not nil, is from the pool and ends with Data. Rather than copy Data
	// the store may keep it, and then sets this to nil.
	Buffer []byte
}

func (f *file) write(in *Write) error {
	s, data, at := f.s, in.Data, in.Offset
	end := at + uint64(len(data))
	if at > MaxFileSize || end > MaxFileSize {
		return syscall.EFBIG
	}
	if err := s.writable(); err != nil || len(data) == 0 {
		return err
	}
	s.writing.RLock()
	defer s.writing.RUnlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.commitIfDue(); err != nil {
		return err
	}
	w := &f.writer
	d, err := f.admit(in, end)
	if err != nil {
		if f.draft == nil { // give back any room that was set aside
			f.clean()
		} else {
			f.show(f.draft.shown)
		}
		return err
	}

	if d.inline && end > s.inlineLimit() {
		w.write(0, d.data)
		d.inline, d.data = false, nil
	}
	if d.inline {
		d.data = append(d.data, make([]byte, max(end, d.size)-d.size)...)
		copy(d.data[at:], data)
	} else if w.adopt(at, in.Buffer, len(data)) {
		in.Buffer = nil
	} else {
		w.write(at, data)
	}
	d.from, d.to = min(d.from, at, d.size), max(d.to, end)
	d.growth += max(end, d.size) - d.size
	d.size, d.written = max(end, d.size), d.written+uint64(len(data))
	d.ctime = meta.TimeOf(time.Now())
	if f.timeSet = f.timeSet && in.Late; !f.timeSet {
		d.mtime = d.ctime
	}
	f.draft = d
	f.show(d.shown)
	s.counters.written.Add(uint64(len(data)))
	s.chores.drafts.kick()
	return nil
}

func (f *file) commitIfDue() error {
	w := &f.writer
	switch {
	case w.size < commitBytes && w.edits < commitEdits:
		return nil
	case len(w.early) > 0 && w.edits < 2*commitEdits:
		return nil // it would pass over them
	case len(w.early) > 0:
		return f.flush()
	}
	if w.marked > 0 {
		if err := f.commit(false); err != nil {
			return err
		}
	}
	w.markCut()
	return nil
}

// admit decides whether a write that reaches end is allowed, and returns the draft
// that it goes into.
func (f *file) admit(in *Write, end uint64) (d *draft, err error) {
	s := f.s
	if d = f.draft; d == nil {
		if d, err = f.newDraft(); err != nil {
			return nil, err
		}
	}
	if err := s.space.claim(len(in.Data)); err != nil {
		return nil, err
	}
	if d.realm != 0 {
		if err := f.obeyRealm(d.realm, minus(end, d.size)); err != nil {
			return nil, err
		}
	}
	if !in.Late && (d.capabilities || withoutSetID(d.mode, d.gid, in.Unprivileged) != d.mode) {
		err := s.update(func(t *txn) error {
			n, err := t.edit(f.ino)
			if err != nil {
				return err
			}
			defer func() { d.mode = n.Mode }()
			return t.dropPrivileges(n, in.Unprivileged)
		})
		if err != nil {
			return nil, err
		}
		d.capabilities = false
		s.tell(Change{Ino: f.ino})
	}
	return d, nil
}

// obeyRealm checks a write against its realm's rules, and sets room aside for the bytes
// that it adds. That takes an operation's turn, so that no two get the same room.
func (f *file) obeyRealm(root Ino, more uint64) error {
	s := f.s
	var rm *realm
	err := s.db.View(func(r meta.Reader) (err error) {
		if rm, err = loadRealm(r, root); err != nil {
			return err
		}
		return rm.permits(f.access())
	})
	if err != nil || more == 0 || rm.MaxSize == 0 {
		return err
	}
	return s.db.Update(func(tx *meta.Tx) (err error) {
		if rm, err = loadRealm(tx, root); err == nil {
			err = rm.fits(s.files.growth(root, rm) + more)
		}
		if err == nil {
			sh := s.files.shown(f.ino)
			sh.realm, sh.growth = root, sh.growth+more
			f.show(sh)
		}
		return err
	}, nil)
}

// access is what a change of the file's content is to its realm.
func (f *file) access() access {
	if f.newborn {
		return adding
	}
	return altering
}

func (f *file) newDraft() (*draft, error) {
	var obj meta.Object
	var capabilities bool
	err := f.s.db.View(func(r meta.Reader) (err error) {
		if err = loadObject(r, f.ino, &obj); err == nil {
			_, capabilities, err = loadXattr(r, f.ino, &obj, capabilityXattr)
		}
		return err
	})
	if err == nil {
		err = mustBeRegular(&obj)
	}
	if err != nil {
		return nil, err
	}
	f.writer.blank = obj.Size
	if w := &f.writer; len(w.buf) == 0 && len(w.aside.runs) == 0 && w.cutter == (cas.Cutter{}) {
		w.at, _ = obj.Tree.Extents.Sum() // where a stream is likeliest to start
	}
	return &draft{
		shown: shown{dirty: true, size: obj.Size, from: MaxFileSize, mtime: obj.Mtime, ctime: obj.Ctime, realm: obj.Realm},
		since: time.Now(), inline: obj.Type == meta.Inline, data: slices.Clone(obj.Data),
		mode: obj.Mode, gid: obj.GID, capabilities: capabilities,
	}, nil
}

func mustBeRegular(obj *meta.Object) error {
	switch {
	case obj.IsDir():
		return syscall.EISDIR
	case !obj.IsRegular():
		return syscall.EINVAL
	}
	return nil
}

// flush commits the file's writes. After an error they are still there to try again.
func (f *file) flush() error {
	if f.draft == nil {
		return nil
	}
	f.writer.save()
	return f.commit(true)
}

// finish is flush that also ends the stream, as any other change of content must.
func (f *file) finish() error {
	if f.writer.finish(); f.draft != nil {
		return f.commit(true)
	}
	if len(f.writer.batches) > 0 && f.commit(true) != nil {
		f.writer.discard() // the file has these bytes already
	}
	return nil
}

// commit puts the writer's marked batches in the file. They are all of the draft, or else
// the start of it. With no draft they only store the same bytes in better blocks.
func (f *file) commit(all bool) error {
	p, err := f.writer.patch()
	if err != nil {
		return err
	}
	d := f.draft
	var grown uint64
	err = f.s.update(func(t *txn) error {
		n, err := t.edit(f.ino)
		if err != nil {
			return err
		}
		if d != nil && d.inline {
			n.setInline(d.data)
		} else {
			root, err := t.applyPatch(n.Tree.Extents, p, max(n.Size, p.end()))
			if err != nil {
				return err
			}
			n.setTree(root)
		}
		if grown = n.Size - n.before.Size; d != nil {
			n.modified(d.mtime, d.ctime)
		}
		r, err := t.realm(n.Realm)
		if err == nil {
			r.unlimited = true
		}
		return err
	})
	if err != nil {
		return err
	}
	if f.writer.releaseMarked(); all {
		f.clean()
	} else if d != nil {
		d.growth, d.since = d.growth-grown, f.writer.markedAt
		f.show(d.shown)
	}
	return nil
}
