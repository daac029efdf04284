package cas

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/pool"
)

// Salvage finds, during recovery, what the journal's notes and the open packs'
// files still hold of the packs that were never published.
type Salvage struct {
	dir   disk.Dir
	width Width
	packs map[PackNo]*remains
}

// remains is what is left of one open pack.
type remains struct {
	file   disk.File // nil if there is none
	notes  map[uint32]Note
	riders []Note
	frames map[uint32]Frame
	last   Frame // the frame that data holds
	data   []byte
}

// NewSalvage opens the packs that a crash left in dir.
func NewSalvage(dir disk.Dir, width Width) (*Salvage, error) {
	names, err := dir.List()
	if err != nil {
		return nil, err
	}
	s := &Salvage{dir: dir, width: width, packs: map[PackNo]*remains{}}
	for _, name := range names {
		var no PackNo
		if _, err := fmt.Sscanf(name, openPackName, &no); err != nil {
			continue
		}
		if s.pack(no).file, err = dir.Open(name, os.O_RDWR|disk.Uncached); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

func (s *Salvage) pack(no PackNo) *remains {
	if s.packs[no] == nil {
		s.packs[no] = &remains{notes: map[uint32]Note{}, frames: map[uint32]Frame{}}
	}
	return s.packs[no]
}

// Intact reports whether the blocks that a record noted reached the disk.
func (s *Salvage) Intact(notes []Note) (bool, error) {
	for _, n := range notes {
		r := s.packs[n.Pack]
		if n.Data != nil || r == nil || r.file == nil {
			continue // in the record itself, or published
		}
		_, seen := r.frames[n.Frame.Start]
		first := !seen && r.last != n.Frame
		if ok, err := r.verify(n.Ref, n.Frame, s.width); !ok {
			return false, err
		}
		// From here on the frame stands in for the blocks of it that rode.
		for _, rider := range r.riders {
			if first && n.Frame.holds(rider.Ref) && !bytes.HasPrefix(r.data[rider.Offset-n.Frame.Start:], rider.Data) {
				return false, nil
			}
		}
	}
	return true, nil
}

// verify reports whether a block is in the file as it should be.
func (r *remains) verify(ref Ref, frame Frame, width Width) (bool, error) {
	if r.last != frame {
		stored := pool.Get(int(frame.Stored))
		defer pool.Put(stored)
		r.last, r.data = Frame{}, slices.Grow(r.data[:0], int(frame.Size))[:frame.Size]
		err := readFull(r.file, stored, int64(frame.At))
		if err == nil {
			err = expand(r.data, stored)
		}
		if errors.Is(err, codec.ErrCorrupt) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		r.last = frame
	}
	return width.Sum(r.data[ref.Offset-frame.Start:][:ref.Size]) == ref.ID, nil
}

// Keep takes the notes of a record that recovery has accepted.
func (s *Salvage) Keep(notes []Note) {
	for _, n := range notes {
		r := s.pack(n.Pack)
		n.Data = slices.Clone(n.Data)
		if r.notes[n.Offset] = n; n.Data == nil {
			r.frames[n.Frame.Start] = n.Frame
		} else {
			r.riders = append(r.riders, n)
		}
	}
}

// Close lets go of the files that Resume did not take.
func (s *Salvage) Close() error {
	var err error
	for _, r := range s.packs {
		if r.file != nil {
			err = errors.Join(err, r.file.Close())
			r.file = nil
		}
	}
	return err
}

// Resume takes over the salvaged packs that the metadata is waiting for, ready for
// Publish, and removes the others. The journal must be durably cut by now.
func (p *Packer) Resume(s *Salvage, awaited func(PackNo) (bool, error)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for no, r := range s.packs {
		p.next = max(p.next, no+1)
		wanted, err := awaited(no)
		if err == nil && wanted {
			err = p.resume(p.begin(no), r)
		} else if err == nil && r.file != nil {
			err = s.dir.Remove(fmt.Sprintf(openPackName, uint64(no)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Packer) resume(pack *openPack, r *remains) error {
	if r.file != nil {
		info, err := r.file.Stat()
		if err != nil {
			return err
		}
		if err := r.recoverFile(pack, info.Size, p.opt.Width); err != nil {
			return err
		}
		pack.file, r.file = r.file, nil
		pack.written, pack.hashed, pack.noted = pack.size, pack.size, pack.size
		if _, err := io.Copy(pack.hasher, io.NewSectionReader(pack.file, 0, pack.size)); err != nil {
			return err
		}
	}
	if pack.ended {
		return nil
	}
	if pack.size == 0 {
		pack.stage(codec.Append(nil, &pack.toc.Head))
	}
	var frames []*looseFrame
	for _, offset := range slices.Sorted(maps.Keys(r.notes)) {
		n := r.notes[offset]
		_, staged := pack.toc.Frames.Find(n.Ref)
		if staged || n.Data != nil {
			pack.toc.Blocks = append(pack.toc.Blocks, n.Ref)
		}
		if staged || n.Data == nil {
			continue
		}
		if k := len(frames) - 1; k < 0 || len(frames[k].data) >= LargeFrame || frames[k].start+uint32(len(frames[k].data)) != offset {
			frames = append(frames, &looseFrame{start: offset})
		}
		last := frames[len(frames)-1]
		last.data = append(last.data, n.Data...)
	}
	for _, f := range frames {
		compress(f.data, func(stored []byte) { pack.stageFrame(f.start, len(f.data), stored) })
	}
	return nil
}

// recoverFile decides how much of the file the pack keeps. A complete file may
// already be published under a second name, so it is kept as it is.
func (r *remains) recoverFile(pack *openPack, size int64, width Width) error {
	toc, err := ReadTOC(r.file, size)
	if err != nil && !errors.Is(err, codec.ErrCorrupt) {
		return err
	}
	complete := err == nil && toc.No == pack.toc.No && toc.Store == pack.toc.Store
	for i := 0; complete && i < len(toc.Blocks); i++ {
		var frame Frame
		if frame, complete = toc.Frames.Find(toc.Blocks[i]); complete {
			if complete, err = r.verify(toc.Blocks[i], frame, width); err != nil {
				return err
			}
		}
	}
	if complete {
		pack.toc, pack.size, pack.ended = *toc, size, true
	} else {
		for _, f := range r.frames {
			if end := int64(f.At + f.Stored); end <= size {
				pack.toc.Frames = append(pack.toc.Frames, f)
				pack.size = max(pack.size, end)
			}
		}
		slices.SortFunc(pack.toc.Frames, func(a, b Frame) int { return cmp.Compare(a.Start, b.Start) })
		if err := r.file.Truncate(pack.size); err != nil || pack.size == 0 {
			return err
		}
	}
	// The head may be torn; for a complete file these are the bytes it had.
	_, err = r.file.WriteAt(codec.Append(nil, &pack.toc.Head), 0)
	return err
}
