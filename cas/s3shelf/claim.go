package s3shelf

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/minio/minio-go/v7"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/disk"
)

// Why a claim fails.
var (
	ErrSuperseded = errors.New("another copy of the store's directory has written to the bucket since this one")
	ErrUnclaimed  = errors.New("nothing shows that this directory was the last to write to the bucket")
)

// A ticket names one change to the bucket: an opening of the store, and a count within it.
type ticket struct {
	Opening [16]byte
	Count   uint64
}

// covers allows for an earlier request that the service carries out late.
func (t ticket) covers(other ticket) bool {
	return t.Opening == other.Opening && t.Count >= other.Count
}

// claim keeps two copies of a store's directory from both changing its packs: each
// would take the other's for garbage. Before every change a new ticket goes to the
// directory and then to the bucket, so a copy made before that does not hold it.
type claim struct {
	key  string
	file disk.File

	mu    sync.Mutex
	held  struct{ Inherited, Latest ticket } // the file's content
	begun atomic.Uint64
	ended uint64 // the last renewal that succeeded, as counted in begun
}

// Claim makes every later change fail with ErrSuperseded once another copy of file has
// claimed the shelf or changed it. A shelf that has been claimed yields to an empty
// file only if seize, which may be nil, agrees. The file must outlive the shelf's use.
func (s *Shelf) Claim(store cas.StoreID, file disk.File, seize func() error) error {
	c := &claim{key: s.root + "writer-" + store.String(), file: file}
	found, err := s.readTicket(c.key)
	if err != nil {
		return err
	}
	err = binary.Read(io.NewSectionReader(file, 0, int64(binary.Size(c.held))), binary.LittleEndian, &c.held)
	blank := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	switch {
	case err != nil && !blank:
		return err
	case blank && found != ticket{} && seize == nil:
		return ErrUnclaimed
	case blank && found != ticket{}:
		if err := seize(); err != nil {
			return err
		}
	case !c.admits(found):
		return ErrSuperseded
	}
	c.held.Inherited, c.held.Latest = found, ticket{}
	_, _ = rand.Read(c.held.Latest.Opening[:]) // never fails
	s.claim = c
	return s.issueTicket()
}

// admits takes the zero ticket for a bucket that nobody has claimed.
func (c *claim) admits(found ticket) bool {
	return found == ticket{} || c.held.Latest.covers(found) || c.held.Inherited.covers(found)
}

// renewClaim comes before each change. Those that wait together share one renewal.
func (s *Shelf) renewClaim() error {
	c := s.claim
	if c == nil {
		return nil
	}
	arrived := c.begun.Load()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended > arrived {
		return nil
	}
	turn := c.begun.Add(1)
	found, err := s.readTicket(c.key)
	if err == nil && !c.admits(found) {
		err = ErrSuperseded
	}
	if err == nil {
		err = s.issueTicket()
	}
	if err == nil {
		c.ended = turn
	}
	return err
}

// issueTicket writes the file in place, so that it works on a full disk.
func (s *Shelf) issueTicket() error {
	c := s.claim
	c.held.Latest.Count++
	if err := binary.Write(io.NewOffsetWriter(c.file, 0), binary.LittleEndian, c.held); err != nil {
		return err
	}
	if err := disk.Sync(c.file); err != nil {
		return err
	}
	data, _ := binary.Append(nil, binary.LittleEndian, c.held.Latest) // its size is fixed
	return s.putObject("writing the claim", c.key, bytes.NewReader(data), int64(len(data)))
}

func (s *Shelf) readTicket(key string) (found ticket, err error) {
	err = s.do("reading the claim", func(ctx context.Context, _ func()) error {
		body, info, _, err := s.core.GetObject(ctx, s.bucket, key, minio.GetObjectOptions{})
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }() // only read
		if info.Size >= 0 && info.Size < int64(binary.Size(found)) {
			found = ticket{Count: 1} // which no directory holds
			return nil
		}
		return binary.Read(body, binary.LittleEndian, &found)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return ticket{}, nil
	}
	return found, err
}
