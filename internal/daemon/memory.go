package daemon

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/qssfs/qssfs/internal/pool"
	"github.com/qssfs/qssfs/internal/store"
)

const (
	// workingMemory is what the daemon may use beside its caches. Within that, the heap
	// may grow by gcPercent between collections: it is small, as data lies in the pool.
	workingMemory = 120 << 20
	gcPercent     = 400
	// quietFor is how long allocation must pause before memory is given back.
	quietFor = 3 * time.Second
	// quietBytes is the most that counts as no allocation.
	quietBytes = 1 << 20
)

// A memoryKeeper holds the process's memory down. It runs after each garbage
// collection and once more when they stop, so an idle daemon is never woken.
type memoryKeeper struct {
	store *store.Store
	limit int64 // zero leaves the limit to GOMEMLIMIT

	mu     sync.Mutex
	timer  *time.Timer // nil while there is nothing to give back
	mapped int         // by the pool, when memory was last given back
	seen   uint64      // the bytes ever allocated, read and written, at the last look
}

func keepMemoryLow(st *store.Store, cacheSize int64) {
	k := &memoryKeeper{store: st}
	if os.Getenv("GOMEMLIMIT") == "" {
		k.limit = cacheSize + workingMemory
		debug.SetGCPercent(gcPercent)
	}
	pool.OnGrowth(k.grown)
	k.collected()
}

func (k *memoryKeeper) collected() {
	runtime.AddCleanup(new(*int), (*memoryKeeper).collected, k) // runs after the next collection
	k.grown()
}

func (k *memoryKeeper) grown() {
	if k.limit != 0 {
		// The kernel decides how many inodes we hold. A limit below what is live
		// would save nothing and have the collector run without pause.
		live := int64(readMetric("/gc/heap/live:bytes"))
		debug.SetMemoryLimit(max(k.limit-int64(pool.Mapped()), live+live/4+32<<20))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.timer == nil && (k.busy() || pool.Mapped() > k.mapped) {
		k.timer = time.AfterFunc(quietFor, k.giveBack)
	}
}

func (k *memoryKeeper) giveBack() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.busy() {
		k.timer.Reset(quietFor)
		return
	}
	k.store.DropCache()
	pool.Trim()
	runtime.GC() // a sync.Pool keeps its buffers through one collection
	debug.FreeOSMemory()
	k.timer, k.mapped = nil, pool.Mapped()
}

// busy reports whether much was allocated, read or written since it was last asked.
func (k *memoryKeeper) busy() bool {
	before := k.seen
	moved := k.store.Activity()
	k.seen = readMetric("/gc/heap/allocs:bytes") + moved.ReadBytes + moved.WrittenBytes
	return k.seen-before > quietBytes
}

func readMetric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
