package meta

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/pb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/qssfs/qssfs/internal/codec"
)

// badgerManifest is the level of each table, by its id.
type badgerManifest map[uint64]int

// draftExt ends the name of a file that is not yet a part of the database.
const draftExt = ".draft"

func (d *badgerDir) manifest() (badgerManifest, error) {
	f, err := os.Open(d.path(badger.ManifestFilename))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, codec.Corruptf("the database %s has no manifest", d.Name())
	} else if err != nil {
		return nil, err
	}
	m, _, err := badger.ReplayManifestFile(f, 0, badger.Options{})
	if err != nil {
		err = codec.Corruptf("%s: %v", f.Name(), err)
	}
	listed := badgerManifest{}
	for id, t := range m.Tables {
		listed[id] = int(t.Level)
	}
	return listed, errors.Join(err, f.Close())
}

// writeManifest replaces the manifest, in the form in which Badger rewrites it.
func (d *badgerDir) writeManifest(listed badgerManifest) error {
	var set pb.ManifestChangeSet
	for id, level := range listed {
		set.Changes = append(set.Changes,
			&pb.ManifestChange{Id: id, Op: pb.ManifestChange_CREATE, Level: uint32(level), Compression: uint32(options.Snappy)})
	}
	changes, err := proto.Marshal(&set)
	if err != nil {
		return err
	}
	head := binary.BigEndian.AppendUint32([]byte("Bdgr\x00\x00\x00\x08"), uint32(len(changes)))
	head = binary.BigEndian.AppendUint32(head, codec.Checksum(0, changes))
	const draft = badger.ManifestFilename + draftExt
	if err := errors.Join(d.writeFile(draft, append(head, changes...)), d.flush(".")); err != nil {
		return err
	}
	if err := os.Rename(d.path(draft), d.path(badger.ManifestFilename)); err != nil {
		return err
	}
	return d.flush(".")
}

func (d *badgerDir) writeFile(name string, data []byte) error {
	if err := os.WriteFile(d.path(name), data, 0o666); err != nil {
		return err
	}
	return d.flush(name)
}

func (d *badgerDir) openTable(id uint64) (*badgerTable, error) {
	return openBadgerTable(d.tablePath(id), id)
}

func (d *badgerDir) openTables(listed badgerManifest) (levels badgerLevels, err error) {
	var mu sync.Mutex
	var opening errgroup.Group
	opening.SetLimit(8) // each waits for the disk
	for id, level := range listed {
		opening.Go(func() error {
			t, err := d.openTable(id)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				levels[level] = append(levels[level], t)
			}
			return err
		})
	}
	if err := opening.Wait(); err != nil {
		levels.all().close()
		return badgerLevels{}, err
	}
	slices.SortFunc(levels[0], newestFirst)
	for _, run := range levels[1:] {
		slices.SortFunc(run, byFirstKey)
	}
	return levels, nil
}

// writeDraft leaves the room that Badger needs to go on.
func (d *badgerDir) writeDraft(n int, table []byte) (*badgerTable, error) {
	name := fmt.Sprint(n, draftExt)
	err := d.room(int64(len(table)) + badgerWriteRoom + badgerMemtable)
	if err == nil {
		err = d.writeFile(name, table)
	}
	if err != nil {
		return nil, err
	}
	return openBadgerTable(d.path(name), 0)
}

func (d *badgerDir) removeDrafts() error {
	files, err := d.list()
	return errors.Join(err, d.remove(files.drafts))
}
