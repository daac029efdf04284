package meta

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/dgraph-io/badger/v4/y"
	"golang.org/x/sys/unix"
)

const (
	badgerLogHeader = 20
	// badgerEntryOverhead bounds what the log adds to a key and its value.
	badgerEntryOverhead = 24
	// badgerWriteRoom holds a full memtable's table and the start of a new log.
	badgerWriteRoom = badgerMemtable + 4<<20
)

// firstVersion returns the version of a log's first entry, or zero. An entry
// starts with two flag bytes, three varints (key length first) and its key.
func firstVersion(path string) (uint64, error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	entry := make([]byte, 1<<17)
	if _, err = f.ReadAt(entry, badgerLogHeader+2); errors.Is(err, io.EOF) {
		err = nil
	}
	var fields [3]uint64
	for i := range fields {
		value, n := binary.Uvarint(entry)
		fields[i], entry = value, entry[max(n, 0):]
	}
	return y.ParseTs(entry[:min(fields[0], uint64(len(entry)))]), errors.Join(err, f.Close())
}

func (d *badgerDir) logBytes(logs []int) (total int64) {
	for _, log := range logs {
		var st unix.Stat_t
		if unix.Stat(d.logPath(log), &st) == nil {
			total += min(st.Blocks*512, badgerMemtable*3/4)
		}
	}
	return total
}

// roomForTable makes sure that the log being written can become a table.
func (d *badgerDir) roomForTable() error { return d.room(min(d.logged, badgerMemtable) + 256<<10) }

// findLog notes the log that Badger made as it opened.
func (d *badgerDir) findLog() error {
	files, err := d.list()
	d.log, d.logged = 0, 0
	for _, log := range files.logs {
		d.log = max(d.log, log)
	}
	return errors.Join(err, d.flush("."))
}

// claimLog allocates the blocks that a transaction will write through the map.
func (d *badgerDir) claimLog(size int64) error {
	if err := d.room(badgerWriteRoom); err != nil {
		return err
	}
	f, err := os.OpenFile(d.logPath(d.log), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	const step = 256 << 10 // so that most small commits allocate nothing
	err = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, min((d.logged+size)/step*step+2*step, 2*badgerMemtable))
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = nil
	}
	return errors.Join(os.NewSyscallError("fallocate", err), f.Close())
}

// followLog notes a commit. If it began a new log, Badger has not made that
// file's name durable.
func (d *badgerDir) followLog(size int64) error {
	d.logged += size + 4*badgerEntryOverhead // the stamp and the end mark
	_, err := os.Stat(d.logPath(d.log + 1))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	d.log, d.logged = d.log+1, size
	return errors.Join(err, d.flush("."))
}
