package cas

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/zeebo/blake3"

	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/pool"
)

const (
	spoolSize = 2 << 20
	maxSpools = 12 // beyond these a writer waits; they last through the flush of a pack

	openPackName = "%016x.pack"
)

// openPack is a pack that is not yet published and recorded. The Packer's lock
// guards it, and its methods expect that lock unless they say otherwise.
type openPack struct {
	packer  *Packer
	toc     TOC
	content uint32 // the next free Place.Offset
	filling *looseFrame
	loose   []*looseFrame

	// The file's bytes pass these marks in turn: flushed <= written <= size.
	// Spools hold the multiples of spoolSize that are not yet wholly written.
	size, written, flushed int64
	noted                  int64 // the journal depends on the bytes before this
	spools                 [][]byte
	draining               bool // a goroutine is writing the full spools

	writing bool // one goroutine at a time writes, and owns the fields below
	file    disk.File
	hasher  *blake3.Hasher
	hashed  int64

	ended      bool // the trailer is staged
	publishing bool
	outcome    error // of the last publication

	// The host reports a failed flush once, so flushes take turns and remember.
	flushMu  sync.Mutex
	flushErr error
}

func newOpenPack(p *Packer, head Head) *openPack {
	return &openPack{packer: p, toc: TOC{Head: head}, hasher: blake3.New()}
}

func (o *openPack) name() string { return fmt.Sprintf(openPackName, uint64(o.toc.No)) }

// reserve hands out n bytes of Place.Offset.
func (o *openPack) reserve(n int) uint32 {
	o.content += uint32(n)
	return o.content - uint32(n)
}

// fill adds a block to the filling frame, and returns the frame if that is now
// full. A frame reserves its greatest size, so that blocks which are stored alone
// can pass it.
func (o *openPack) fill(data []byte, target int) (offset uint32, full *looseFrame) {
	if o.filling == nil {
		o.filling = &looseFrame{start: o.reserve(maxFrame)}
		o.loose = append(o.loose, o.filling)
	}
	f := o.filling
	offset = f.start + uint32(len(f.data))
	if f.data = pool.Append(f.data, data); len(f.data) < min(max(target, SmallFrame), LargeFrame) {
		return offset, nil
	}
	if o.content == f.start+maxFrame {
		o.content = f.start + uint32(len(f.data))
	}
	o.filling = nil
	return offset, f
}

func (o *openPack) compressing() bool {
	return slices.ContainsFunc(o.loose, func(f *looseFrame) bool { return f != o.filling })
}

// looseFrameOf returns the frame that holds a block if that is not yet staged.
func (o *openPack) looseFrameOf(ref Ref) *looseFrame {
	for _, f := range o.loose {
		if (Frame{Start: f.start, Size: uint32(len(f.data))}).holds(ref) {
			return f
		}
	}
	return nil
}

// copyOf returns a copy of one of the frame's blocks.
func (f *looseFrame) copyOf(ref Ref) []byte {
	return slices.Clone(f.data[ref.Offset-f.start:][:ref.Size])
}

func (o *openPack) stageFrame(start uint32, size int, stored []byte) {
	frame := Frame{Start: start, Size: uint32(size), At: uint32(o.size), Stored: uint32(len(stored))}
	o.toc.Frames = slices.Insert(o.toc.Frames, o.toc.Frames.after(start), frame)
	o.stage(stored)
}

// stage appends to the file's bytes.
func (o *openPack) stage(data []byte) {
	for len(data) > 0 {
		at := o.size % spoolSize
		if at == 0 || len(o.spools) == 0 {
			o.spools = append(o.spools, pool.Get(spoolSize))
		}
		n := copy(o.spools[len(o.spools)-1][at:], data)
		data = data[n:]
		o.size += int64(n)
	}
	if len(o.spools) > 1 && !o.draining {
		o.draining = true
		go o.drain()
	}
}

// drain writes the full spools. It takes the lock itself.
func (o *openPack) drain() {
	p := o.packer
	p.mu.Lock()
	var err error
	for len(o.spools) > 1 && err == nil {
		err = o.write(o.size - o.size%spoolSize)
	}
	o.draining = false
	p.changed.Broadcast()
	p.mu.Unlock()
	if err != nil {
		p.opt.Failed(err)
	}
}

// keepUp waits while the disk is far behind, unless it is failing.
func (o *openPack) keepUp() {
	for len(o.spools) > maxSpools && o.draining {
		o.packer.changed.Wait()
	}
}

// write hands the file's bytes before end to the host. It lets go of the lock
// meanwhile.
func (o *openPack) write(end int64) error {
	p := o.packer
	for o.written < end {
		if o.writing {
			p.changed.Wait()
			continue
		}
		at, file := o.written, o.file
		data := o.spools[0][at%spoolSize:]
		data = data[:min(int64(len(data)), o.size-at)]
		o.writing = true
		p.mu.Unlock()
		var err error
		if file == nil {
			file, err = o.create()
		}
		if err == nil {
			err = o.writeAndHash(file, data, at)
		}
		p.mu.Lock()
		o.writing, o.file = false, file
		p.changed.Broadcast()
		if err != nil {
			return err
		}
		if o.written += int64(len(data)); o.written%spoolSize == 0 {
			pool.Put(o.spools[0])
			o.spools = o.spools[1:]
		}
	}
	return nil
}

// create makes the file, and its name durable: recovery takes an open pack that
// the journal describes and that is missing to be published. It runs unlocked.
func (o *openPack) create() (disk.File, error) {
	dir := o.packer.opt.Dir
	file, err := dir.Open(o.name(), os.O_RDWR|os.O_CREATE|disk.Uncached)
	if err != nil {
		return nil, err
	}
	if err := disk.Sync(dir); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// writeAndHash runs unlocked. The hash goes on even if the write fails, so a
// second try hashes only what is new.
func (o *openPack) writeAndHash(file disk.File, data []byte, at int64) error {
	unhashed := data[o.hashed-at:]
	o.hashed += int64(len(unhashed))
	hash := func() { _, _ = o.hasher.Write(unhashed) } // never fails
	if len(unhashed) < spoolSize/8 {
		hash()
	} else {
		var hashing sync.WaitGroup
		hashing.Go(hash)
		defer hashing.Wait()
	}
	_, err := file.WriteAt(data, at)
	return err
}

// flush makes what is written durable. It takes the lock itself.
func (o *openPack) flush() error {
	o.flushMu.Lock()
	defer o.flushMu.Unlock()
	mu := &o.packer.mu
	mu.Lock()
	file, written, flushed := o.file, o.written, o.flushed
	mu.Unlock()
	if o.flushErr != nil || written == flushed {
		return o.flushErr
	}
	if o.flushErr = disk.Sync(file); o.flushErr != nil {
		return o.flushErr
	}
	mu.Lock()
	o.flushed = written
	mu.Unlock()
	return nil
}

// end stages the trailer and writes the whole file. It takes the lock itself.
func (o *openPack) end() (*Pack, error) {
	p := o.packer
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(o.loose) > 0 {
		p.changed.Wait()
	}
	if !o.ended {
		slices.SortFunc(o.toc.Blocks, func(a, b Ref) int { return cmp.Compare(a.Offset, b.Offset) })
		o.stage(o.toc.trailer())
		o.ended = true
	}
	if err := o.write(o.size); err != nil {
		return nil, err
	}
	return &Pack{Digest: Digest(o.hasher.Sum(nil)), Size: uint64(o.size), Frames: o.toc.Frames}, nil
}

// publish may be called again after an error. The file holds acknowledged data,
// so it goes only once the metadata durably knows the published name. It takes
// the lock itself.
func (o *openPack) publish() error {
	p := o.packer
	pack, err := o.end()
	if err != nil {
		return err
	}
	if err := o.flush(); err != nil {
		return err
	}
	if err := p.opt.Shelf.Adopt(p.opt.Dir, o.name(), pack.Digest); err != nil {
		return err
	}
	if err := p.opt.Record(o.toc.No, pack); err != nil {
		return err
	}
	p.mu.Lock()
	delete(p.open, o.toc.No)
	o.releaseSpools()
	p.mu.Unlock()
	return errors.Join(o.file.Close(), p.opt.Dir.Remove(o.name()))
}

func (o *openPack) releaseSpools() {
	for _, spool := range o.spools {
		pool.Put(spool)
	}
	o.spools = nil
}

// ReadAt reads the file's bytes, written or not. It takes the lock itself, and
// fails once the pack is published.
func (o *openPack) ReadAt(p []byte, off int64) (int, error) {
	mu := &o.packer.mu
	mu.Lock()
	file, end := o.file, max(off, min(off+int64(len(p)), o.size))
	split := min(max(o.written, off), end)
	for at := split; at < end; {
		spool := o.spools[at/spoolSize-o.written/spoolSize]
		at += int64(copy(p[at-off:end-off], spool[at%spoolSize:]))
	}
	mu.Unlock()
	if split > off {
		if n, err := file.ReadAt(p[:split-off], off); int64(n) < split-off {
			return n, err
		}
	}
	if n := int(end - off); n < len(p) {
		return n, io.EOF
	}
	return len(p), nil
}
