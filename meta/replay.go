package meta

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
)

// Segments returns the first record number of each of a journal's files, in order.
func Segments(dir disk.Dir) ([]uint64, error) {
	names, err := dir.List()
	var firsts []uint64
	for _, name := range names {
		var first uint64
		if _, err := fmt.Sscanf(name, segmentName, &first); err == nil {
			firsts = append(firsts, first)
		}
	}
	slices.Sort(firsts)
	return firsts, err
}

// replay applies the records after j.last, up to the first that is torn or whose
// blocks are, and cuts the journal there durably. It changes nothing if it finds
// damage.
func (j *journal) replay(blocks *cas.Salvage, apply func(change)) error {
	firsts, err := Segments(j.dir)
	if err != nil {
		return err
	}
	var stale []string
	checkpoint := j.last
	for _, first := range firsts {
		s := &segment{first: first}
		if first <= checkpoint || first != j.last+1 {
			stale = append(stale, s.name())
			continue
		}
		if s.file, err = j.dir.Open(s.name(), os.O_RDWR); err != nil {
			return err
		}
		j.segments = append(j.segments, s)
		if err := j.replaySegment(s, blocks, apply); err != nil {
			return err
		}
		if s.size == 0 {
			j.segments, stale = j.segments[:len(j.segments)-1], append(stale, s.name())
			if err := s.file.Close(); err != nil {
				return err
			}
		}
	}
	if j.last < j.mark.Flushed {
		return &JournalError{j.last, j.mark.Flushed, codec.Corruptf("the journal in %s is damaged at record %d, though it was flushed up to %d",
			j.dir.Path(), j.last+1, j.mark.Flushed)}
	}
	for _, s := range j.segments {
		if err := s.file.Truncate(s.size); err != nil {
			return err
		}
		if err := s.file.Sync(); err != nil {
			return err
		}
		s.zeroed, s.flushed = s.size, s.size
	}
	for _, name := range stale {
		if err := j.dir.Remove(name); err != nil {
			return err
		}
	}
	if len(firsts) == 0 {
		return nil
	}
	return j.dir.Sync()
}

func (j *journal) replaySegment(s *segment, blocks *cas.Salvage, apply func(change)) error {
	info, err := s.file.Stat()
	if err != nil {
		return err
	}
	in := bufio.NewReaderSize(io.NewSectionReader(s.file, 0, info.Size), 256<<10)
	var body []byte
	for {
		if body, err = readRecord(in, info.Size-s.size, j.mark.Journal, body); body == nil {
			return err
		}
		var op operation
		if err := codec.Decode(body, &op); err != nil || op.seq != j.last+1 {
			return err
		}
		// Bad blocks before the mark are damage to a pack, which costs only their files.
		if op.seq > j.mark.Flushed {
			if intact, err := blocks.Intact(op.notes); !intact {
				return err
			}
		}
		blocks.Keep(op.notes)
		for _, c := range op.changes {
			apply(change{key: c.key, value: slices.Clone(c.value)})
		}
		j.last++
		s.size += recordHead + int64(len(body))
	}
}

// readRecord returns the body of the next record among the left bytes, reusing
// buf, or nil if no whole record is there.
func readRecord(in io.Reader, left int64, id JournalID, buf []byte) ([]byte, error) {
	var head [recordHead]byte
	if _, err := io.ReadFull(in, head[:]); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(head[:])
	if length == 0 || length > uint64(left-recordHead) {
		return nil, nil
	}
	body := slices.Grow(buf[:0], int(length))[:length]
	if _, err := io.ReadFull(in, body); err != nil {
		return nil, err
	}
	if id.sum(body) != binary.LittleEndian.Uint32(head[8:]) {
		return nil, nil
	}
	return body, nil
}
