package store

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/qssfs/qssfs/internal/disk"
)

const (
	reserveName = "reserve"
	// reserveSize is held in a file, for when another program fills the disk: it
	// lets accepted writes finish, the store open, and deletes be journalled.
	reserveSize = 16 << 20
	// creditStep is how much is accepted between two looks at the disk.
	creditStep = 4 << 20
)

var errFull = refuse(syscall.ENOSPC, "the disk under the store is full")

// space decides whether the disk has room. Writers are refused at a floor, well
// before it is full: what they have buffered must still fit, the collector needs
// room to work in, and Badger, which writes through memory maps, dies without it.
type space struct {
	dir    disk.Dir
	full   func() // told when a writer is refused
	credit atomic.Int64
	// outage refuses writers from when a distant service was given up on until the
	// next checkpoint: what they wrote would pile up here.
	outage atomic.Pointer[error]

	mu       sync.Mutex
	reserve  disk.File
	reserved int64
}

func floor(d disk.Space) uint64 { return min(max(d.Total/100, 64<<20), 1<<30) }

// open takes up the reserve.
func (sp *space) open() (err error) {
	if sp.reserve, err = sp.dir.Open(reserveName, os.O_RDWR|os.O_CREATE); err != nil {
		return err
	}
	info, err := sp.reserve.Stat()
	if err != nil {
		return err
	}
	sp.reserved = info.Size
	_, err = sp.look()
	return err
}

func (sp *space) close() error {
	if sp.reserve == nil {
		return nil
	}
	_, err := sp.look()
	return errors.Join(err, sp.reserve.Close())
}

// look asks the disk how much is free, after refilling the reserve if it can.
func (sp *space) look() (disk.Space, error) {
	sp.mu.Lock()
	defer sp.mu.Unlock()
	d, err := sp.dir.Space()
	if err == nil && sp.reserve != nil && sp.reserved < reserveSize && d.Free >= floor(d) {
		// A host that cannot allocate ahead goes without a reserve.
		if sp.reserve.Allocate(reserveSize) == nil {
			sp.reserved = reserveSize
		}
		return sp.dir.Space()
	}
	return d, err
}

// claim takes room for n more bytes, or refuses.
func (sp *space) claim(n int) error {
	if cause := sp.outage.Load(); cause != nil {
		return *cause
	}
	if sp.credit.Add(-int64(n)) >= 0 {
		return nil
	}
	d, err := sp.look()
	if err != nil {
		return err
	}
	if d.Free < floor(d)+uint64(n) {
		sp.exhausted()
		return errFull
	}
	sp.credit.Store(int64(min(d.Free-floor(d)-uint64(n), creditStep)))
	return nil
}

// lookAgain makes the next claim ask the disk.
func (sp *space) lookAgain() { sp.credit.Store(0) }

func (sp *space) exhausted() {
	sp.lookAgain()
	sp.full()
}

// roomForDatabase refuses a checkpoint that Badger might not live through.
func (sp *space) roomForDatabase() error {
	d, err := sp.look()
	if err == nil && d.Free < floor(d)/2 {
		return errFull
	}
	return err
}

// spare gives the journal some of the reserve, and reports whether any was left.
// It goes in small steps, since whoever filled the disk may take each one.
func (sp *space) spare(n int) bool { return sp.release(int64(n)+256<<10, 0) }

// spareForData is spare for packs, which leave half of the reserve to the journal.
func (sp *space) spareForData() bool { return sp.release(1<<20, reserveSize/2) }

func (sp *space) release(n, keep int64) bool {
	sp.lookAgain()
	sp.mu.Lock()
	defer sp.mu.Unlock()
	size := max(sp.reserved-n, keep)
	if size >= sp.reserved || sp.reserve.Truncate(size) != nil {
		return false
	}
	sp.reserved = size
	_ = sp.reserve.Sync() // ext4 frees blocks only as it commits; the retry shows any failure
	return true
}

const remoteCapacity = 1 << 50

// Capacity is what df shows.
type Capacity struct {
	Total, Free uint64 // of the disk underneath
	Available   uint64 // to writers
	Inodes      uint64 // in use
}

// Capacity reports on the disk under the store.
func (s *Store) Capacity() (Capacity, error) {
	d, err := s.root.Space()
	if err != nil {
		return Capacity{}, err
	}
	totals, err := s.totals()
	if s.remotePacks() && d.Free > floor(d) { // a bucket has no size, and programs ask before they copy
		d.Total, d.Free = d.Total+remoteCapacity, d.Free+remoteCapacity
	}
	return Capacity{Total: d.Total, Free: d.Free, Available: d.Free - min(d.Free, floor(d)), Inodes: totals.Inodes}, err
}
