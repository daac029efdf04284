package format

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// A note gives a block whose pack is still open: its bytes, or else its frame.
type note struct {
	pack uint64
	ref
	riding []byte
	frame  frame
}

type change struct {
	key   string
	value []byte
}

func openPack(no uint64) string { return fmt.Sprintf("%016x.pack", no) }

// journalFile returns nil for a file that is not there.
func (r *reader) journalFile(name string) []byte {
	data, err := os.ReadFile(filepath.Join(r.dir, "journal", name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return must(data, err)
}

func (r *reader) replay(journal []byte, last uint64) {
	var flushed uint64
	record(summed("", r.file("journal", "mark")), func(f *fields) {
		require(bytes.Equal(f.take(16), r.id) && bytes.Equal(f.take(16), journal), "the journal is another's")
		require(f.u64() <= last, "the database has lost a checkpoint")
		flushed = f.u64()
	})
	for first := uint64(0); first != last+1; {
		first = last + 1
		segment := fields(r.journalFile(fmt.Sprintf("%016x.log", first)))
		for len(segment) >= 12 {
			length, sum := segment.u64(), segment.u32()
			if length == 0 || length > uint64(len(segment)) {
				break
			}
			body := segment.take(length)
			if uint64(crc(journal, body)) != sum || !r.apply(body, last+1, last+1 <= flushed) {
				break
			}
			last++
		}
	}
	require(last >= flushed, "the journal is damaged at record %d", last+1)
}

// apply reports whether an operation is whole, and the one that is due.
func (r *reader) apply(body []byte, due uint64, flushed bool) bool {
	var number uint64
	var notes []note
	var changes []change
	record(body, func(f *fields) {
		number = f.u64()
		require(int(f.u8()) == r.Width, "an operation has the wrong width")
		notes = list(f, func() note {
			n := note{pack: f.u64(), ref: r.ref(f), riding: f.bytes()}
			if len(n.riding) == 0 {
				n.frame = f.frame()
			}
			return n
		})
		changes = list(f, func() change { return change{f.string(), f.bytes()} })
	})
	if number != due || !flushed && slices.ContainsFunc(notes, r.torn) {
		return false
	}
	r.Met[fmt.Sprint("operation with flushed = ", flushed)] = true
	for _, n := range notes {
		r.notes[place{n.pack, n.offset}] = n
	}
	for _, c := range changes {
		if r.rows[c.key] = c.value; len(c.value) == 0 {
			delete(r.rows, c.key)
		}
	}
	return true
}

func (r *reader) torn(n note) bool {
	pack := r.journalFile(openPack(n.pack))
	if len(n.riding) > 0 || pack == nil {
		return false
	}
	for _, earlier := range r.notes {
		rode := earlier.pack == n.pack && len(earlier.riding) > 0 && n.frame.holds(earlier.ref)
		if rode && r.extract(pack, []frame{n.frame}, earlier.ref) == nil {
			return true
		}
	}
	return r.extract(pack, []frame{n.frame}, n.ref) == nil
}
