package cas

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/qssfs/qssfs/internal/disk"
)

const maxOpenPacks = 128

// openPacks keeps the files of the packs that were read last. Files are opened
// and closed outside mu: the last close of a removed pack frees its blocks, which
// is slow.
type openPacks struct {
	mu    sync.Mutex
	packs map[Digest]*shelvedFile
	clock uint64 // counts uses
	drops uint64
}

type shelvedFile struct {
	file    disk.File
	users   atomic.Int32 // reads under way, and one while it is kept
	lastUse uint64
}

// acquire returns the open file of a pack, which the caller must release.
func (o *openPacks) acquire(id Digest, open func(Digest) (disk.File, error)) (*shelvedFile, error) {
	o.mu.Lock()
	pack, drops := o.packs[id], o.drops
	if pack != nil {
		o.use(pack)
	}
	o.mu.Unlock()
	if pack != nil {
		return pack, nil
	}

	f, err := open(id)
	if err != nil {
		return nil, err
	}
	pack = &shelvedFile{file: f}
	var evicted *shelvedFile
	o.mu.Lock()
	o.use(pack)
	// After a drop, what we opened may be the very file that was dropped.
	if o.drops == drops && o.packs[id] == nil {
		evicted = o.makeRoom()
		pack.users.Add(1)
		o.packs[id] = pack
	}
	o.mu.Unlock()
	evicted.release()
	return pack, nil
}

func (o *openPacks) use(pack *shelvedFile) {
	o.clock++
	pack.lastUse = o.clock
	pack.users.Add(1)
}

// makeRoom takes out and returns the longest unused pack, if one has to go.
func (o *openPacks) makeRoom() *shelvedFile {
	if len(o.packs) < maxOpenPacks {
		return nil
	}
	oldest, oldestUse := Digest{}, uint64(math.MaxUint64)
	for id, pack := range o.packs {
		if pack.lastUse < oldestUse {
			oldest, oldestUse = id, pack.lastUse
		}
	}
	defer delete(o.packs, oldest)
	return o.packs[oldest]
}

// drop makes later reads open the pack anew. Call it after changing the name.
func (o *openPacks) drop(id Digest) {
	o.mu.Lock()
	pack := o.packs[id]
	delete(o.packs, id)
	o.drops++
	o.mu.Unlock()
	pack.release()
}

func (o *openPacks) dropAll() {
	o.mu.Lock()
	packs := o.packs
	o.packs = map[Digest]*shelvedFile{}
	o.drops++
	o.mu.Unlock()
	for _, pack := range packs {
		pack.release()
	}
}

// release ends one use of p, which may be nil.
func (p *shelvedFile) release() {
	if p != nil && p.users.Add(-1) == 0 {
		_ = p.file.Close() // it was only read
	}
}
