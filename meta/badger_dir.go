package meta

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/table"
	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/internal/codec"
)

// badgerDir is Badger's locked directory. It looks at the files before Badger
// does, because Badger deletes the tables that a cut manifest no longer lists,
// panics on a bad footer, and meets a full disk with SIGBUS.
type badgerDir struct {
	*os.File
	opt    BadgerOptions
	log    int   // the number of the log being written
	logged int64 // its length, at most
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
	drafts []string // of a merge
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
		} else if filepath.Ext(name) == draftExt {
			files.drafts = append(files.drafts, name)
		} else if filepath.Ext(name) == ".vlog" || name == "DISCARD" || name == badger.KeyRegistryFileName {
			files.spare = append(files.spare, name)
		}
	}
	return files, err
}

func (d *badgerDir) remove(names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, os.Remove(d.path(name)))
	}
	return err
}

func (d *badgerDir) tidy() error {
	files, err := d.list()
	return errors.Join(err, d.remove(files.spare))
}

// prepare opens the tables, and returns the logs that are yet to become tables. It
// refuses, changing nothing, a directory that Badger cannot open safely.
func (d *badgerDir) prepare() (levels badgerLevels, logs []int, err error) {
	files, err := d.list()
	if err != nil {
		return levels, nil, err
	}
	if _, err := os.Stat(d.path(badger.ManifestFilename)); errors.Is(err, fs.ErrNotExist) && d.opt.Create && len(files.tables)+len(files.logs) == 0 {
		return levels, nil, d.room(1 << 20)
	}
	listed, err := d.manifest()
	if err == nil {
		levels, err = d.openTables(listed)
	}
	if err != nil {
		return levels, nil, err
	}
	newest := levels.all().newest()
	err = d.checkVersions(levels)
	for _, id := range files.tables {
		if _, ok := listed[id]; !ok && err == nil {
			err = d.checkStray(id, newest, files.logs)
		}
	}
	if err == nil && !d.opt.ReadOnly {
		logs, err = d.readyFiles(files, newest)
	} else if err == nil && (len(files.logs) > 0 || len(files.tables) > len(listed)) {
		err = fmt.Errorf("%s: %w", d.Name(), ErrUnclean)
	}
	if err != nil {
		levels.all().close()
	}
	return levels, logs, err
}

// readyFiles removes what a kill left over, and returns the logs that hold anything new.
func (d *badgerDir) readyFiles(files badgerFiles, newest uint64) (logs []int, err error) {
	// A kill can come between a change of the manifest and its flush.
	if err := errors.Join(d.flush(badger.ManifestFilename), d.flush(".")); err != nil {
		return nil, err
	}
	for _, log := range files.logs {
		first, err := firstVersion(d.logPath(log))
		if err == nil && first <= newest { // Badger refuses an empty one, and would flush the other twice
			err = os.Remove(d.logPath(log))
		} else if err == nil {
			logs = append(logs, log)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := d.remove(files.spare); err != nil {
		return nil, err
	}
	return logs, d.room(d.logBytes(logs) + 256<<10) // each log becomes a table
}

func (d *badgerDir) checkVersions(levels badgerLevels) error {
	if version := levels.missingVersion(); version != 0 {
		return codec.Corruptf("the database %s has lost transaction %d, but not all later ones", d.Name(), version)
	}
	return nil
}

func (d *badgerDir) flush(name string) error {
	if !d.opt.Sync {
		return nil
	}
	f, err := os.Open(d.path(name))
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// checkStray looks at a table that the manifest does not list. A crash leaves
// one that is unfinished, or holds nothing newer than the listed tables, or
// whose log is still there. Any other shows that the manifest lost its end.
func (d *badgerDir) checkStray(id, newest uint64, logs []int) error {
	t, err := d.openTable(id)
	if errors.Is(err, codec.ErrCorrupt) {
		return nil
	} else if err != nil {
		return err
	}
	if t.close(); t.newest <= newest {
		return nil
	}
	for _, log := range logs {
		if first, err := firstVersion(d.logPath(log)); err != nil || 0 < first && first <= t.newest {
			return err
		}
	}
	return codec.Corruptf("%s is cut short: it does not list %s", d.path(badger.ManifestFilename), d.tablePath(id))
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
