// Package format reads a store as docs/format.md describes it. It shows that the
// page is enough, so it must import none of the project's packages.
package format

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dgraph-io/badger/v4"
)

// Store is all that a store holds.
type Store struct {
	Width   int
	Created int64
	Files   map[string]File   // by path; snapshots are under _snapshots
	Uploads map[string][]byte // the parts of unfinished ones, as bucket/key#number
	Rules   map[string]Rules  // by the path that they govern
	// Met names the parts of the format that the store uses.
	Met map[string]bool
}

type reader struct {
	Store
	dir   string
	id    []byte
	rows  map[string][]byte
	notes map[place]note
	// packed holds every block by id, when the rows are those of a copy.
	packed map[string][]byte
}

// Read reads an unmounted store. Badger writes to dir, so give it a copy.
func Read(dir string) (*Store, error) {
	return read(dir, func(r *reader) {
		header := r.file("store_header.bin")
		r.header(header)
		r.loadBadger()
		require(bytes.Equal(r.rows["_STORE_HEADER"], header), "the two headers differ")
		var journal []byte
		var checkpoint uint64
		r.row("_STORE_STATE", func(f *fields) { journal, checkpoint = r.state(f) })
		r.replay(journal, checkpoint)
		r.scanPacks()
	})
}

// ReadPacks reads a store as of its latest copy of the metadata, from the packs alone.
func ReadPacks(dir string) (*Store, error) {
	return read(dir, func(r *reader) { r.loadCopy(r.scanPacks()) })
}

func read(dir string, load func(*reader)) (_ *Store, err error) {
	defer func() {
		if p := recover(); p != nil {
			failure, ok := p.(fault)
			if !ok {
				panic(p)
			}
			err = failure
		}
	}()
	r := &reader{dir: dir, rows: map[string][]byte{}, notes: map[place]note{}, Store: Store{
		Files: map[string]File{}, Uploads: map[string][]byte{}, Rules: map[string]Rules{}, Met: map[string]bool{},
	}}
	load(r)
	r.walk("", 1)
	r.walk("_snapshots", 2)
	for k := range r.rows {
		r.otherRecord(k)
	}
	return &r.Store, nil
}

func (r *reader) header(header []byte) {
	require(len(header) == 32 && string(header[:7]) == "QSST\x01\x00\x01", "not a header of version 1")
	f := fields(header[7:])
	r.Width, r.Created = int(f.u8()), int64(f.u64())
}

func (r *reader) file(path ...string) []byte {
	return must(os.ReadFile(filepath.Join(r.dir, filepath.Join(path...))))
}

func (r *reader) loadBadger() {
	small := badger.DefaultOptions(filepath.Join(r.dir, "db")).WithMemTableSize(8 << 20).WithBlockCacheSize(1 << 20)
	db := must(badger.OpenManaged(small.WithLogger(nil)))
	defer func() { check(db.Close()) }()
	txn := db.NewTransactionAt(math.MaxUint64, false)
	defer txn.Discard()
	it := txn.NewIterator(badger.DefaultIteratorOptions)
	defer it.Close()
	for it.Rewind(); it.Valid(); it.Next() {
		switch k, value := string(it.Item().Key()), must(it.Item().ValueCopy(nil)); k {
		case "\xff\xff\xff\xff":
		case "_STORE_HEADER":
			r.rows[k] = value
		default:
			r.rows[k] = summed(k, value)
		}
	}
}

func (r *reader) row(key string, read func(*fields)) {
	require(r.rows[key] != nil, "key %q is missing", key)
	record(r.rows[key], read)
}

// under returns the keys that start with prefix, in order.
func (r *reader) under(prefix string) (keys []string) {
	for k := range r.rows {
		if strings.HasPrefix(k, prefix) {
			keys = append(keys, k)
		}
	}
	slices.Sort(keys)
	return keys
}

func (r *reader) state(f *fields) (journal []byte, checkpoint uint64) {
	r.id, journal, checkpoint = f.take(16), f.take(16), f.u64()
	f.string() // the cutter
	for _, feature := range list(f, f.string) {
		require(feature == "packs" || feature == "zstd", "unknown feature %q", feature)
	}
	return journal, checkpoint
}

// otherRecord reads what no file depends on, if only to see that it is as long as the
// page says.
func (r *reader) otherRecord(k string) {
	kind := k[:1]
	if kind == "_" {
		kind = k
	} else if k == key('p', 0) {
		kind = "p0"
	}
	r.Met["key "+kind] = true
	numbers := func(n uint64) func(*fields) { return func(f *fields) { f.take(8 * n) } }
	switch kind {
	case "m":
		r.row(k, func(f *fields) { r.part(f) })
	case "o", "y":
		r.row(k, numbers(0))
	case "p0":
		r.row(k, numbers(4))
	case "t":
		r.row(k, numbers(10))
	case "u":
		r.row(k, func(f *fields) { f.take(17) })
	case "_STORE_UPKEEP":
		r.row(k, func(f *fields) {
			f.take(3 * 8)
			f.bytes()
			f.u64()
			list(f, func() []byte { return f.take(32) })
			f.u64()
		})
	default:
		require(strings.Contains("abdiklpx", kind) || k == "_STORE_HEADER" || k == "_STORE_STATE", "unknown key %q", k)
	}
}
