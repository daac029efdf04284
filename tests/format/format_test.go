package format_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"go/build"
	"io"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/store"
	"github.com/qssfs/qssfs/meta"
	"github.com/qssfs/qssfs/tests/format"
	"github.com/qssfs/qssfs/tests/rig"
)

func TestTheReaderImportsNothingOfOurs(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	rig.Must(t, err)
	for _, name := range pkg.Imports {
		if strings.Contains(name, "qssfs") {
			t.Errorf("the reader imports %s", name)
		}
	}
}

func eachFixture(t *testing.T, test func(*testing.T, fixture)) {
	for _, f := range fixtures {
		t.Run(f.name, func(t *testing.T) { test(t, f) })
	}
}

func TestThePageIsEnoughToReadAStore(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		got := read(t, f.unpack(t))
		f.requireContents(t, got)
		want := []string{
			"key a", "key b", "key d", "key i", "key k", "key l", "key m", "key p", "key p0", "key t", "key u", "key x",
			"key _STORE_HEADER", "key _STORE_STATE", "key _STORE_UPKEEP", "pack kind 1", "pack kind 2", "pack kind 3",
			"object type 0", "object type 1", "object type 2", "height 0", "height 1", "height 2",
			"hole", "extent inside a block", "raw frame", "zstd frame",
		}
		if f.unclean {
			want = append(want, "key o", "key y", "riding block", "described frame",
				"operation with flushed = true", "operation with flushed = false")
		}
		for _, part := range want {
			if !got.Met[part] {
				t.Errorf("the store has no %s", part)
			}
		}
	})
}

func TestStoresOfFormat1OpenForEver(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		dir := f.unpack(t)
		s := open(t, dir, f.width)
		got := &format.Store{Width: int(s.Header().Width), Created: s.Header().Created.Unix(), Files: map[string]format.File{}}
		walk(t, s, "", store.Root, got.Files)
		snapshots, err := s.Resolve(store.SnapshotsName)
		rig.Must(t, err)
		walk(t, s, store.SnapshotsName, snapshots.Ino, got.Files)
		got.Rules, got.Uploads = rules(t, s), finishUploads(t, s)
		f.requireContents(t, got)
		// Inode numbers, ctimes and birth times were the engine's choice.
		for name, want := range read(t, f.unpack(t)).Files {
			requireFile(t, name, got.Files[name], want)
		}
		rig.Must(t, s.Close())
		requireClean(t, dir)
	})
}

func TestCopiesOfTheMetadataRepairForEver(t *testing.T) {
	for _, f := range fixtures[:2] {
		dir := f.unpack(t)
		rig.Must(t, os.RemoveAll(filepath.Join(dir, "db")))
		_, err := store.Repair(context.Background(), dir, store.Options{Config: config.Default().Store}, nil)
		rig.Must(t, err)
		f.requireContents(t, read(t, dir))
		requireClean(t, dir)
	}
}

func TestThePacksAloneRestoreAStoreAsOfItsLastClose(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		dir := f.unpack(t)
		for _, lost := range []string{"db", "journal", "store_header.bin"} {
			rig.Must(t, os.RemoveAll(filepath.Join(dir, lost)))
		}
		got, err := format.ReadPacks(dir)
		rig.Must(t, err)
		f.unclean = false
		f.requireContents(t, got)
	})
}

// What the engine writes today must be as the page says, too.
func TestThePageDescribesANewStore(t *testing.T) {
	f, dir := fixture{width: 32}, t.TempDir()
	f.fill(t, dir)
	f.requireContents(t, read(t, dir))
	got, err := format.ReadPacks(dir)
	rig.Must(t, err)
	f.requireContents(t, got)
}

func TestReaderAndEngineCutATornJournalAlike(t *testing.T) {
	f := fixture{"v1-32-unclean", 32, true}
	tear := func() string {
		dir := f.unpack(t)
		rig.Must(t, filepath.Walk(filepath.Join(dir, "journal"), func(path string, info os.FileInfo, err error) error {
			if err == nil && filepath.Ext(path) == ".pack" {
				err = os.Truncate(path, info.Size()-1) // which ends in the frame of late/raw
			}
			return err
		}))
		return dir
	}
	want, got, dir := read(t, tear()).Files, map[string]format.File{}, tear()
	if _, kept := want["late/rides too"]; kept || want["late/raw"].Content != "" || want["late/framed"].Content != prose("framed", 2<<20) {
		t.Fatal("the reader did not stop at the torn block")
	}
	s := open(t, dir, f.width)
	walk(t, s, "", store.Root, got)
	rig.Must(t, s.Close())
	for name := range got {
		requireFile(t, name, got[name], want[name])
	}
	requireClean(t, dir)
}

func (f fixture) archive() string { return filepath.Join("testdata", f.name+".tar.zst") }

func (f fixture) unpack(t *testing.T) string {
	packed, err := os.ReadFile(f.archive())
	rig.Must(t, err)
	decoder, err := zstd.NewReader(bytes.NewReader(packed))
	rig.Must(t, err)
	defer decoder.Close()
	dir := t.TempDir()
	for archive := tar.NewReader(decoder); ; {
		member, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		rig.Must(t, err)
		data, err := io.ReadAll(archive)
		name := filepath.Join(dir, member.Name)
		rig.Must(t, errors.Join(err, os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, data, 0o600)))
	}
}

func read(t *testing.T, dir string) *format.Store {
	t.Helper()
	s, err := format.Read(dir)
	rig.Must(t, err)
	return s
}

func open(t *testing.T, dir string, width int) *store.Store {
	t.Helper()
	settings := config.Default().Store
	settings.Hash.Width = width
	s, err := store.Open(dir, store.Options{Config: settings, Create: true})
	rig.Must(t, err)
	return s
}

func requireClean(t *testing.T, dir string) {
	t.Helper()
	report, err := store.Check(context.Background(), dir, store.Options{Config: config.Default().Store, ReadOnly: true}, nil)
	if err != nil || !report.Clean() {
		t.Errorf("check: %v, %+v", err, report)
	}
}

func (f fixture) requireContents(t *testing.T, got *format.Store) {
	t.Helper()
	names := []string{"", "_snapshots", "_snapshots/home"}
	for _, it := range f.items() {
		file, want := got.Files[it.path], it.File
		want.Ino, want.Ctime, want.Btime = file.Ino, file.Ctime, file.Btime
		if it.sameAs != "" {
			want.Ino = got.Files[it.sameAs].Ino
		}
		requireFile(t, it.path, file, want)
		if file.Btime.Sec < got.Created || file.Ctime.Sec < file.Btime.Sec || file.Ctime.Sec > got.Created+600 {
			t.Errorf("%q was born at %v and changed at %v, in a store of %d", it.path, file.Btime, file.Ctime, got.Created)
		}
		names = append(names, it.path)
	}
	slices.Sort(names)
	for what, pair := range map[string][2]any{
		"width":   {got.Width, f.width},
		"names":   {slices.Sorted(maps.Keys(got.Files)), names},
		"rules":   {got.Rules, wantRules},
		"uploads": {got.Uploads, map[string][]byte{fmt.Sprint("objects/", uploadKey, "#", uploadPart): []byte(uploadContent)}},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("%s: got %v, want %v", what, pair[0], pair[1])
		}
	}
}

func requireFile(t *testing.T, name string, got, want format.File) {
	t.Helper()
	rig.RequireBytes(t, name, []byte(got.Content), []byte(want.Content))
	if got.Content, want.Content = "", ""; !reflect.DeepEqual(got, want) {
		t.Errorf("%q:\n got %+v\nwant %+v", name, got, want)
	}
}

// walk has the engine describe a tree as the reader does.
func walk(t *testing.T, s *store.Store, name string, ino store.Ino, files map[string]format.File) {
	a, err := s.Stat(ino)
	rig.Must(t, err)
	file := format.File{
		Ino: uint64(ino), Mode: a.Mode, UID: a.UID, GID: a.GID, Rdev: a.Rdev, Links: a.Nlink, Parts: a.Parts,
		Atime: format.Time(a.Atime), Mtime: format.Time(a.Mtime), Ctime: format.Time(a.Ctime), Btime: format.Time(a.Btime),
		Xattrs: map[string]string{}, Content: string(a.Data),
	}
	if a.HasMD5 {
		file.MD5 = a.MD5.String()
	}
	rig.Must(t, s.Xattrs(ino, func(name string, value []byte) { file.Xattrs[name] = string(value) }))
	var entries []store.DirEntry
	if a.IsRegular() {
		file.Content = string(content(t, s, a))
	} else if a.IsDir() {
		rig.Must(t, s.List(ino, store.Listing{Before: math.MaxInt64, Limit: 1000}, func(e store.DirEntry, _ *store.Attr) bool {
			entries = append(entries, e)
			return true
		}))
	}
	files[name] = file
	for _, e := range entries {
		walk(t, s, path.Join(name, e.Name), e.Ino, files)
	}
}

func content(t *testing.T, s *store.Store, a store.Attr) []byte {
	h, err := s.OpenFile(a.Ino)
	rig.Must(t, err)
	data, err := io.ReadAll(io.NewSectionReader(h, 0, int64(a.Size)))
	rig.Must(t, errors.Join(err, h.Close()))
	return data
}

func rules(t *testing.T, s *store.Store) map[string]format.Rules {
	all := map[string]format.Rules{store.SnapshotsName: {Policy: uint64(meta.Frozen)}}
	snapshots, err := s.Snapshots("")
	rig.Must(t, err)
	for _, snapshot := range snapshots {
		all[snapshot.Path()] = format.Rules{Policy: uint64(meta.Frozen), KeepUntil: snapshot.KeepUntil.Unix()}
	}
	b, err := s.BucketInfo("objects")
	rig.Must(t, err)
	found := format.Rules{MaxSize: b.MaxSize, Password: string(b.Password)}
	for bit, on := range []bool{1: b.Locked, b.WriteOnce, b.Public, b.ContentKeys} {
		if on {
			found.Policy |= 1 << bit
		}
	}
	all["objects"] = found
	return all
}

// finishUploads is the engine's only way to the bytes of a part.
func finishUploads(t *testing.T, s *store.Store) map[string][]byte {
	found := map[string][]byte{}
	uploads, err := s.Uploads("objects")
	rig.Must(t, err)
	for _, u := range uploads {
		parts, err := s.Parts(u, 0, 1)
		rig.Must(t, err)
		a, err := s.CompleteUpload(u, []store.ChosenPart{{Number: int(parts[0].Number), MD5: parts[0].MD5}}, nil)
		rig.Must(t, err)
		found[fmt.Sprint(u.Bucket, "/", u.Key, "#", parts[0].Number)] = content(t, s, a)
	}
	return found
}
