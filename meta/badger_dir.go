package meta

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/codec"
)

const (
	badgerLogHeader = 20
	// badgerEntryOverhead bounds what the log adds to a key and its value.
	badgerEntryOverhead = 24
	// badgerWriteRoom holds a full memtable's table and the start of a new log.
	badgerWriteRoom = badgerMemtable + 4<<20
)

// badgerDir is Badger's locked directory. It looks at the files before Badger
// does, because Badger deletes the tables that a cut manifest no longer lists,
// panics on a bad footer, and meets a full disk with SIGBUS.
type badgerDir struct {
	*os.File
	opt    BadgerOptions
	log    int   // the number of the log being written
	logged int64 // its length, at most

	tableBytes int64 // as prepare found them
}

func lockBadgerDir(path string, opt BadgerOptions) (*badgerDir, error) {
	how := unix.LOCK_EX
	if opt.ReadOnly {
		how = unix.LOCK_SH
	} else if opt.Create {
		if err := makeBadgerDir(path); err != nil {
			return nil, err
		}
	}
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, codec.Corruptf("the database %s is missing", path)
	}
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("the database %s is in use: %w", path, err), f.Close())
	}
	return &badgerDir{File: f, opt: opt}, nil
}

func makeBadgerDir(path string) error {
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

func (d *badgerDir) path(name string) string    { return filepath.Join(d.Name(), name) }
func (d *badgerDir) logPath(log int) string     { return d.path(fmt.Sprintf("%05d.mem", log)) }
func (d *badgerDir) tablePath(id uint64) string { return table.NewFilename(id, d.Name()) }

// badgerFiles is a directory's content, by kind.
type badgerFiles struct {
	logs   []int
	tables []uint64
	// spare files hold nothing, with no encryption and no large values. Badger
	// makes them again, and would refuse a damaged or empty one.
	spare []string
}

func (d *badgerDir) list() (files badgerFiles, err error) {
	entries, err := os.ReadDir(d.Name())
	for _, entry := range entries {
		name := entry.Name()
		if id, ok := table.ParseFileID(name); ok {
			files.tables = append(files.tables, id)
		} else if log, err := strconv.Atoi(strings.TrimSuffix(name, ".mem")); err == nil && filepath.Ext(name) == ".mem" {
			files.logs = append(files.logs, log)
		} else if filepath.Ext(name) == ".vlog" || name == "DISCARD" || name == badger.KeyRegistryFileName {
			files.spare = append(files.spare, name)
		}
	}
	return files, err
}

func (d *badgerDir) tidy() error {
	if d.opt.ReadOnly {
		return nil
	}
	files, err := d.list()
	for _, name := range files.spare {
		err = errors.Join(err, os.Remove(d.path(name)))
	}
	for _, log := range files.logs {
		// A kill leaves an empty log, between its creation or its emptying and the next call.
		if info, statErr := os.Stat(d.logPath(log)); statErr == nil && info.Size() == 0 {
			err = errors.Join(err, os.Remove(d.logPath(log)))
		}
	}
	return err
}

// prepare refuses, changing nothing, a directory that Badger cannot open safely.
func (d *badgerDir) prepare() error {
	files, err := d.list()
	if err != nil {
		return err
	}
	listed, err := d.manifest()
	if errors.Is(err, fs.ErrNotExist) {
		if d.opt.Create && len(files.tables)+len(files.logs) == 0 {
			return d.room(1 << 20)
		}
		return codec.Corruptf("the database %s has no manifest", d.Name())
	}
	if err != nil {
		return err
	}
	var newest uint64
	d.tableBytes = 0
	for id := range listed {
		version, size, err := checkTableEnd(d.tablePath(id))
		if err != nil {
			return err
		}
		newest, d.tableBytes = max(newest, version), d.tableBytes+size
	}
	for _, id := range files.tables {
		if _, ok := listed[id]; !ok {
			if err := d.checkStray(id, newest, files.logs); err != nil {
				return err
			}
		}
	}
	if d.opt.ReadOnly {
		if len(files.logs) > 0 || len(files.tables) > len(listed) {
			return fmt.Errorf("%s: %w", d.Name(), ErrUnclean)
		}
		return nil
	}
	// A kill can come between a commit and its flush. Whoever reads that commit will
	// take it for durable, and drop the journal behind it.
	for _, log := range files.logs {
		if err := d.flushLog(log); err != nil {
			return err
		}
	}
	if err := d.tidy(); err != nil {
		return err
	}
	return d.room(d.logBytes(files.logs) + 256<<10) // each log becomes a table
}

func (d *badgerDir) flushLog(log int) error {
	if !d.opt.Sync {
		return nil
	}
	f, err := os.Open(d.logPath(log))
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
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

func (d *badgerDir) manifest() (map[uint64]badger.TableManifest, error) {
	f, err := os.Open(d.path(badger.ManifestFilename))
	if err != nil {
		return nil, err
	}
	m, _, err := badger.ReplayManifestFile(f, 0, badger.Options{})
	if err != nil {
		err = codec.Corruptf("%s: %v", f.Name(), err)
	}
	return m.Tables, errors.Join(err, f.Close())
}

// checkStray looks at a table that the manifest does not list. A crash leaves
// one that is unfinished, or holds nothing newer than the listed tables, or
// whose log is still there. Any other shows that the manifest lost its end.
func (d *badgerDir) checkStray(id, newest uint64, logs []int) error {
	version, _, err := checkTableEnd(d.tablePath(id))
	if errors.Is(err, codec.ErrCorrupt) || err == nil && version <= newest {
		return nil
	}
	if err != nil {
		return err
	}
	for _, log := range logs {
		if first, err := firstVersion(d.logPath(log)); err != nil || 0 < first && first <= version {
			return err
		}
	}
	return codec.Corruptf("%s is cut short: it does not list %s", d.path(badger.ManifestFilename), d.tablePath(id))
}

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

// room fails with ENOSPC unless the disk has that many bytes free.
func (d *badgerDir) room(bytes int64) error {
	var st unix.Statfs_t
	err := unix.Fstatfs(int(d.Fd()), &st)
	if err == nil && int64(st.Bavail)*int64(st.Frsize) < bytes {
		err = unix.ENOSPC
	}
	if err != nil {
		return fmt.Errorf("%s needs %d bytes: %w", d.Name(), bytes, err)
	}
	return nil
}

// roomForTable makes sure that the log being written can become a table.
func (d *badgerDir) roomForTable() error { return d.room(min(d.logged, badgerMemtable) + 256<<10) }

// findLog notes the log that Badger made as it opened.
func (d *badgerDir) findLog() error {
	if d.opt.ReadOnly {
		return nil
	}
	files, err := d.list()
	d.log, d.logged = 0, 0
	for _, log := range files.logs {
		d.log = max(d.log, log)
	}
	return errors.Join(err, d.sync())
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
	return errors.Join(err, d.sync())
}

func (d *badgerDir) sync() error {
	if !d.opt.Sync {
		return nil
	}
	return d.Sync()
}
