package cas

import (
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/internal/pool"
)

// A pack is sealed when it reaches any of these.
const (
	packTarget     = 32 << 20
	maxPackContent = 192 << 20
	maxPackBlocks  = 1 << 16
)

// maxPublishing is how many sealed packs may be on their way before writers wait.
const maxPublishing = 4

// PackerOptions connect a Packer to its store.
type PackerOptions struct {
	Dir   disk.Dir // holds the open packs
	Shelf Shelf
	Store StoreID
	Width Width
	Next  PackNo // the first unused number
	// Record durably notes a published pack. The open file goes only after that.
	Record func(PackNo, *Pack) error
	// Failed hears of errors in the background. The work is tried again by Publish.
	Failed func(error)
}

// Packer puts new blocks into packs and publishes them.
//
// A block waits in memory, loose, until its frame is full. The frame is then
// compressed beside the writer and staged in a spool, and full spools are written
// to the open pack's file. Blocks can be read at each of these steps.
type Packer struct {
	opt         PackerOptions
	compressors chan struct{} // one token for each frame being compressed

	mu         sync.Mutex
	changed    sync.Cond // a frame was staged, a spool written or a publication ended
	next       PackNo
	current    *openPack
	open       map[PackNo]*openPack // every pack that is not yet recorded
	publishing int
}

// looseFrame is a frame that is still filling, or being compressed.
type looseFrame struct {
	start uint32
	data  []byte
}

// NewPacker returns a Packer with no open pack.
func NewPacker(opt PackerOptions) *Packer {
	p := &Packer{
		opt:         opt,
		compressors: make(chan struct{}, min(2*runtime.GOMAXPROCS(0), 32)),
		next:        opt.Next,
		open:        map[PackNo]*openPack{},
	}
	p.changed.L = &p.mu
	return p
}

// Add copies a block into the open pack, and ends its frame if that then has frameSize
// bytes. It waits while the compressors, the disk or the shelf are behind, so the caller
// must hold no lock that Record takes.
func (p *Packer) Add(id BlockID, data []byte, frameSize int) Ref {
	alone := incompressible(data)

	p.mu.Lock()
	defer p.mu.Unlock()
	for p.current == nil && p.publishing >= maxPublishing {
		p.changed.Wait()
	}
	if p.current == nil {
		p.current = p.begin(p.next)
		p.current.stage(codec.Append(nil, &p.current.toc.Head))
	}
	pack := p.current
	ref := Ref{ID: id, Size: uint32(len(data)), Place: Place{Pack: pack.toc.No}}
	var full *looseFrame
	if alone {
		ref.Offset = pack.reserve(len(data))
		pack.stageFrame(ref.Offset, len(data), data)
	} else {
		ref.Offset, full = pack.fill(data, frameSize)
	}
	pack.toc.Blocks = append(pack.toc.Blocks, ref)
	if pack.size >= packTarget || pack.content >= maxPackContent || len(pack.toc.Blocks) >= maxPackBlocks {
		p.seal()
	}
	if full != nil {
		p.mu.Unlock()
		p.compressors <- struct{}{}
		p.mu.Lock()
		go func() {
			p.compressFrame(pack, full)
			<-p.compressors
		}()
	}
	pack.keepUp()
	return ref
}

func (p *Packer) begin(no PackNo) *openPack {
	pack := newOpenPack(p, Head{Kind: DataPack, Width: p.opt.Width, Store: p.opt.Store}.numbered(no))
	p.open[no] = pack
	p.next = max(p.next, no+1)
	return pack
}

func (p *Packer) compressFrame(pack *openPack, frame *looseFrame) {
	compress(frame.data, func(stored []byte) {
		p.mu.Lock()
		defer p.mu.Unlock()
		pack.stageFrame(frame.start, len(frame.data), stored)
		pack.loose = slices.DeleteFunc(pack.loose, func(f *looseFrame) bool { return f == frame })
		p.changed.Broadcast()
	})
	pool.Put(frame.data)
}

// seal ends the current pack and starts to publish it.
func (p *Packer) seal() {
	pack := p.current
	p.current = nil
	if frame := pack.filling; frame != nil {
		pack.filling = nil
		go p.compressFrame(pack, frame)
	}
	p.startPublishing(pack)
}

func (p *Packer) startPublishing(pack *openPack) {
	pack.publishing = true
	p.publishing++
	go func() {
		err := pack.publish()
		if err != nil {
			p.opt.Failed(err)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		pack.publishing, pack.outcome = false, err
		p.publishing--
		p.changed.Broadcast()
	}()
}

// Publish returns once every block added before the call is in a recorded pack.
func (p *Packer) Publish() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current != nil {
		p.seal()
	}
	packs := slices.Collect(maps.Values(p.open))
	for _, pack := range packs {
		if !pack.publishing {
			p.startPublishing(pack)
		}
	}
	var err error
	for _, pack := range packs {
		for pack.publishing {
			p.changed.Wait()
		}
		if err == nil {
			err = pack.outcome
		}
	}
	return err
}

// Flush makes durable every frame that a Note has described so far.
func (p *Packer) Flush() error {
	p.mu.Lock()
	var needed []*openPack
	for _, pack := range p.open {
		if pack.noted > pack.flushed {
			needed = append(needed, pack)
		}
	}
	p.mu.Unlock()
	for _, pack := range needed {
		if err := pack.flush(); err != nil {
			return err
		}
	}
	return nil
}

// Pending is what an open pack takes so far, and its blocks' sizes.
type Pending struct{ Stored, Content uint64 }

// Unpublished describes the open packs. One may have been recorded just now.
func (p *Packer) Unpublished() map[PackNo]Pending {
	p.mu.Lock()
	defer p.mu.Unlock()
	packs := map[PackNo]Pending{}
	for no, pack := range p.open {
		var loose uint64
		for _, frame := range pack.loose {
			loose += uint64(len(frame.data))
		}
		packs[no] = Pending{uint64(pack.size) + loose, pack.toc.Frames.content() + loose}
	}
	return packs
}

// IsOpen reports whether a pack is yet to be published and recorded.
func (p *Packer) IsOpen(no PackNo) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open[no] != nil
}

// Close waits for the background and leaves what is unpublished to the next recovery.
func (p *Packer) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	busy := func(pack *openPack) bool {
		return pack.draining || pack.writing || pack.compressing()
	}
	for p.publishing > 0 || slices.ContainsFunc(slices.Collect(maps.Values(p.open)), busy) {
		p.changed.Wait()
	}
	var err error
	for _, pack := range p.open {
		if pack.releaseSpools(); pack.filling != nil {
			pool.Put(pack.filling.data)
			pack.filling, pack.loose = nil, nil
		}
		if pack.file != nil {
			err = errors.Join(err, pack.file.Close())
		}
	}
	return err
}
