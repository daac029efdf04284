package fusefs

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// pollFor is how long the reader asks again before it sleeps. A caller's next
	// request mostly comes sooner, and waking a thread costs more than serving one.
	pollFor = 100 * time.Microsecond
	// stallTime is about the longest that a slow request holds up the next.
	stallTime = 4 * time.Millisecond
	// crowdTime is how long after a change of caller the mount counts as shared.
	crowdTime  = 20 * time.Millisecond
	maxWorkers = 32
)

// crew is the goroutines that serve requests. One at a time reads the device, and
// answers what it reads itself. Another joins only when that is likely to take long
// while others wait, or has.
type crew struct {
	server  *Server
	working sync.WaitGroup
	workers atomic.Int32

	reading atomic.Bool   // some worker has the turn to read
	taken   atomic.Uint64 // requests read so far
	wake    chan struct{} // the watchdog
	done    chan struct{}
	ending  sync.Once

	// The turn to read guards these.
	lastCaller uint32
	crowdedAt  time.Time
}

func (c *crew) start(s *Server) {
	c.server, c.wake, c.done = s, make(chan struct{}, 1), make(chan struct{})
	c.hire()
	c.working.Go(c.watch)
}

// hire starts a worker, unless one is reading.
func (c *crew) hire() {
	if c.workers.Load() < maxWorkers && c.reading.CompareAndSwap(false, true) {
		c.workers.Add(1)
		c.working.Go(c.work)
	}
}

// work starts with the turn to read, and ends when another worker has it.
func (c *crew) work() {
	b := newBuffers()
	defer b.release()
	defer c.workers.Add(-1)
	for poll := false; ; poll = true {
		request, err := c.server.receive(b, poll)
		if err != nil {
			if !errors.Is(err, unix.ENODEV) {
				c.server.opt.Log.Error("cannot read the kernel's requests", "cause", err)
			}
			c.ending.Do(func() { close(c.done) })
			return // with the turn, so that nobody is hired
		}
		share := c.worthSharing(request)
		c.taken.Add(1)
		c.reading.Store(false)
		select {
		case c.wake <- struct{}{}:
		default:
		}
		if share {
			c.hire()
		}
		c.server.answer(request, b)
		if !c.reading.CompareAndSwap(false, true) {
			return
		}
	}
}

// worthSharing reports whether a request may take long while others are coming.
func (c *crew) worthSharing(request []byte) bool {
	header := headerOf(request)
	if header.Pid != 0 && header.Pid != c.lastCaller {
		c.lastCaller, c.crowdedAt = header.Pid, time.Now()
	}
	switch header.Opcode {
	case opWrite:
		if (*fuse.WriteIn)(unsafe.Pointer(header)).Flags&syscall.O_DSYNC == 0 && len(request) < maxTransfer/2 {
			return false
		}
	case opRead, opFsync, opFsyncDir:
	default:
		return false
	}
	return time.Since(c.crowdedAt) < crowdTime
}

// watch hires a worker whenever nobody has read the device for a while. It sleeps
// while the mount is idle.
func (c *crew) watch() {
	for {
		select {
		case <-c.done:
			return
		case <-c.wake:
		}
		for seen := uint64(0); ; {
			taken := c.taken.Load()
			if taken == seen && c.reading.Load() {
				break
			} else if taken == seen {
				c.hire()
			}
			seen = taken
			time.Sleep(stallTime)
		}
	}
}

// receive returns the next request.
func (s *Server) receive(b *buffers, poll bool) ([]byte, error) {
	var since time.Time
	for {
		// The descriptor never blocks, so the runtime need not know of the call.
		n, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(s.dev), uintptr(unsafe.Pointer(&b.request[0])), uintptr(len(b.request)))
		switch errno {
		case 0:
			return b.request[:n], nil
		case unix.EINTR, unix.ENOENT: // the second: the request was withdrawn
			continue
		case unix.EAGAIN:
		default:
			return nil, errno
		}
		if since.IsZero() {
			since = time.Now()
		}
		if poll && time.Since(since) < pollFor {
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
			continue
		}
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(s.dev), Events: unix.POLLIN}}, -1); err != nil && !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}
