package meta

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
)

// A record is length u64 | checksum u32 | operation. The checksum starts from the
// journal's id, so that no file's content can pass for a record.
const (
	recordHead  = 12
	segmentName = "%016x.log" // after its first record
)

// operation is the body of a journal record.
type operation struct {
	seq     uint64
	width   cas.Width
	notes   []cas.Note
	changes []change
}

// Layout implements codec.Record.
func (op *operation) Layout(c *codec.Codec) {
	c.Begin("journal")
	codec.U64(c, &op.seq)
	op.width.Layout(c)
	codec.List(c, &op.notes, cas.NoteSize, "notes")
	for i := range op.notes {
		op.notes[i].Layout(c, op.width)
	}
	codec.List(c, &op.changes, 16, "changes")
	for i := range op.changes {
		c.String(&op.changes[i].key, "key")
		c.Bytes(&op.changes[i].value, "value")
	}
}

// sizeHint spares a large record the copies of growing.
func (op *operation) sizeHint() int {
	size := 256 + 96*len(op.notes) + 16*len(op.changes)
	for i := range op.notes {
		size += len(op.notes[i].Data)
	}
	for _, c := range op.changes {
		size += len(c.key) + len(c.value)
	}
	return size
}

func (id JournalID) sum(body []byte) uint32 { return codec.Checksum(codec.Checksum(0, id[:]), body) }

// segment is one file of the journal. A checkpoint ends one and drops it.
type segment struct {
	first   uint64
	file    disk.File
	size    int64 // where the next record goes
	zeroed  int64 // the file's length
	flushed int64
}

func (s *segment) name() string { return fmt.Sprintf(segmentName, s.first) }

// journal appends records and flushes them.
type journal struct {
	dir      disk.Dir
	makeRoom func(bytes int) bool
	buf      []byte

	// One flush or drop at a time has the turn. Only it uses the mark's file, and it
	// changes the mark under mu.
	mark     Mark
	markFile disk.File

	mu       sync.Mutex
	busy     bool      // someone has the turn
	idle     sync.Cond // a turn has ended
	flushErr error
	last     uint64 // the latest record
	segments []*segment
	open     bool // the last segment takes more records
	created  bool // a segment's name is not yet durable
}

// append gives an operation its number and hands it to the host. After an error
// the journal is as it was, but for bytes past its end.
func (j *journal) append(op *operation) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	op.seq = j.last + 1
	record := codec.Append(slices.Grow(j.buf[:0], op.sizeHint())[:recordHead], op)
	binary.LittleEndian.PutUint64(record, uint64(len(record)-recordHead))
	binary.LittleEndian.PutUint32(record[8:], j.mark.Journal.sum(record[recordHead:]))
	if cap(record) <= 2<<20 {
		j.buf = record
	}
	err := j.write(record)
	for disk.IsFull(err) && j.makeRoom(len(record)) {
		err = j.write(record)
	}
	if err == nil {
		j.last++
	}
	return err
}

func (j *journal) write(record []byte) error {
	if !j.open {
		s := &segment{first: j.last + 1}
		var err error
		if s.file, err = j.dir.Open(s.name(), os.O_RDWR|os.O_CREATE|os.O_TRUNC); err != nil {
			return err
		}
		j.segments, j.open, j.created = append(j.segments, s), true, true
	}
	s := j.segments[len(j.segments)-1]
	if _, err := s.file.WriteAt(record, s.size); err != nil {
		return err
	}
	s.size += int64(len(record))
	s.zeroed = max(s.zeroed, s.size)
	return nil
}

// zeroAhead lengthens a segment that is flushed often, in small steps. A flush of
// blocks that the host has already placed need not wait for the host's own journal.
func (s *segment) zeroAhead() {
	const smallFlush = 64 << 10
	if s.flushed > 0 && s.size-s.flushed < smallFlush && s.zeroed-s.size < smallFlush {
		n, _ := s.file.WriteAt(zeros[:], s.zeroed) // only a speed-up; a real fault shows in the flush
		s.zeroed += int64(n)
	}
}

var zeros [1 << 20]byte

// position returns the latest record's number and the journal's size.
func (j *journal) position() (last uint64, size int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, s := range j.segments {
		size += s.size
	}
	return j.last, size
}

// flush makes the records so far durable, after blocks has done so for the blocks
// that they name. Callers who wait together share one flush.
func (j *journal) flush(blocks func() error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	wanted := j.last
	for j.busy && j.mark.Flushed < wanted {
		j.idle.Wait()
	}
	if j.flushErr != nil || j.mark.Flushed >= wanted {
		return j.flushErr
	}
	steps, mark := append(make([]func() error, 0, 4), blocks), j.mark
	for i, s := range j.segments {
		if s.flushed < s.size {
			if j.open && i == len(j.segments)-1 {
				s.zeroAhead()
			}
			steps, s.flushed = append(steps, s.file.Sync), s.size
		}
	}
	if j.created {
		steps, j.created = append(steps, j.dir.Sync), false
	}
	mark.Flushed = j.last
	err := j.takeTurn(mark, func() error {
		for _, step := range steps {
			if err := step(); err != nil {
				return err
			}
		}
		// The mark is not flushed: that would double the cost of an fsync. So it may lag.
		if _, err := j.markFile.WriteAt(mark.bytes(), 0); !disk.IsFull(err) {
			return err
		}
		return nil
	})
	if err != nil {
		j.flushErr = &disk.FlushError{Err: err}
	}
	return j.flushErr
}

// takeTurn lets go of mu while work makes a mark true. The turn must be free.
func (j *journal) takeTurn(mark Mark, work func() error) error {
	j.busy = true
	j.mu.Unlock()
	err := work()
	j.mu.Lock()
	if j.busy = false; err == nil {
		j.mark = mark
	}
	j.idle.Broadcast()
	return err
}

// rotate ends the current segment, and returns the number of its last record.
func (j *journal) rotate() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	// A segment in which no record landed has the name that the next one needs.
	j.open = j.open && j.segments[len(j.segments)-1].size == 0
	return j.last
}

// drop notes that the backend holds the records up to checkpoint, where a segment
// ends, and removes them.
func (j *journal) drop(checkpoint uint64) error {
	j.mu.Lock()
	for j.busy {
		j.idle.Wait()
	}
	mark := j.mark
	mark.Checkpoint = checkpoint
	err := j.takeTurn(mark, func() error {
		if _, err := j.markFile.WriteAt(mark.bytes(), 0); err != nil {
			return err
		}
		return j.markFile.Sync()
	})
	var done []*segment
	for err == nil && len(j.segments) > 0 && j.segments[0].first <= checkpoint {
		done, j.segments = append(done, j.segments[0]), j.segments[1:]
	}
	j.mu.Unlock()
	for _, s := range done {
		err = errors.Join(err, s.file.Close(), j.dir.Remove(s.name()))
	}
	return err
}

func (j *journal) close() error {
	var err error
	for _, s := range slices.Backward(j.segments) {
		err = errors.Join(err, s.file.Close())
	}
	if j.markFile != nil {
		err = errors.Join(err, j.markFile.Close())
	}
	return err
}
