package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
)

const (
	page       = 4096
	randomFile = "$RANDOM_FILE"
	sourceTree = "$TREE/"
)

var copyIn = shell(`cp --reflink=never "$RANDOM_FILE" "$DIR/file"`)

// scaled turns a count that suits 1 GiB into one that suits size.
func scaled(count, size int64) int64 { return count * size >> 30 }

func mainScenarios(size int64) []scenario {
	scattered, flushed := scaled(8192, size), scaled(1024, size)
	return []scenario{{steps: []step{
		{row: fmt.Sprintf("`cp` %s of new random data", humanize.IBytes(uint64(size))), source: randomFile, work: copyIn},
		{row: "the same file again", source: randomFile, work: shell(`cp --reflink=never "$RANDOM_FILE" "$DIR/again"`)},
		{row: "read it", reads: true, work: shell(`cat "$DIR/file"`), verify: shell(`cmp "$RANDOM_FILE" "$DIR/file"`)},
	}}, {steps: []step{
		{row: "`tar c` the tree into the mount", source: sourceTree, work: shell(`tar -C "$TREE" -cf "$DIR/1.tar" .`)},
		{row: "the same archive again", source: sourceTree, work: shell(`tar -C "$TREE" -cf "$DIR/2.tar" .`)},
		{row: "read that archive", reads: true, work: shell(`cat "$DIR/1.tar"`), verify: shell(`tar -C "$TREE" -cf - . | cmp - "$DIR/1.tar"`)},
	}}, {steps: []step{
		{row: "`rsync -a` the tree", source: sourceTree, work: shell(`rsync -a "$TREE/" "$DIR/1"`)},
		{row: "`rsync -a --link-dest`", source: sourceTree, work: shell(`rsync -a --link-dest=../1 "$TREE/" "$DIR/2"`)},
		{row: "`find` with sizes", reads: true, work: shell(`find "$DIR/1" -printf '%s %p\n'`)},
		{row: "read the whole tree", reads: true, work: shell(`find "$DIR/1" -type f -exec cat {} +`), verify: shell(`diff -r --no-dereference "$TREE" "$DIR/2" >&2`)},
		{row: "`rm -rf` both trees", work: shell(`rm -rf "$DIR/1" "$DIR/2"`)},
	}}, {steps: []step{
		{work: copyIn},
		{row: humanize.Comma(scattered) + " random 4 KiB reads", reads: true, work: readPages(scattered)},
		{row: humanize.Comma(scattered) + " random 4 KiB writes, one fsync", work: overwritePages(scattered, scattered)},
	}}, {steps: []step{
		{row: humanize.Comma(flushed) + " writes of 4 KiB, each fsynced", work: appendFlushed(flushed)},
	}}}
}

func wideScenarios(size int64) []scenario {
	const eightAtOnce = `seq 0 7 | xargs -P8 -I% `
	overwrites := scaled(100_000, size)
	all := []scenario{{wide: true, steps: []step{
		{row: "8 writers at once", source: randomFile, work: shell(eightAtOnce + `bash -c 'dd if="$RANDOM_FILE" of="$DIR/%" bs=1M count=$((SIZE>>23)) skip=$((%*SIZE>>23)) status=none'`)},
		{row: "8 readers at once", reads: true, work: shell(eightAtOnce + `cat "$DIR/%"`), verify: shell(`cat "$DIR"/? | cmp - "$RANDOM_FILE"`)},
	}}, {wide: true, steps: []step{
		{work: writeGenerations},
		{row: "restore the first generation", reads: true, work: shell(`cat "$DIR/1"`)},
		{row: "restore the tenth generation", reads: true, work: shell(`cat "$DIR/10"`)},
	}}, {wide: true, steps: []step{
		{work: copyIn},
		{row: humanize.Comma(overwrites) + " overwrites of 4 KiB in a VM image", work: overwritePages(overwrites, overwrites)},
		{row: "read that image", reads: true, work: shell(`cat "$DIR/file"`)},
	}}, {wide: true, steps: []step{
		{work: copyIn},
		{row: "those overwrites, with an fsync after every 8", work: overwritePages(overwrites, 8)},
		{row: "read the fsynced image", reads: true, work: shell(`cat "$DIR/file"`)},
	}}}
	for _, each := range []int64{512, 4 << 10, 64 << 10, 1 << 20, 16 << 20} {
		total := min(size, each*scaled(128<<10, size))
		all = append(all, scenario{wide: true, steps: []step{{
			row:    fmt.Sprintf("%s in writes of %s", humanize.IBytes(uint64(total)), humanize.IBytes(uint64(each))),
			source: randomFile,
			work:   shell(fmt.Sprintf(`dd if="$RANDOM_FILE" of="$DIR/file" bs=%d count=%d status=none`, each, total/each)),
		}}})
	}
	return all
}

// chance gives every target the same offsets and bytes. The seed keeps one row
// from writing what another has stored.
func chance(seed byte) (*rand.Rand, io.Reader) {
	source := rand.NewChaCha8([32]byte{seed})
	return rand.New(source), source
}

// repeatOn calls do count times on the open file, and then last.
func repeatOn(p place, flags int, count int64, do, last func(*os.File) error) error {
	f, err := os.OpenFile(filepath.Join(p.dir, "file"), flags, 0o644)
	if err != nil {
		return err
	}
	for i := int64(0); i < count && err == nil; i++ {
		err = do(f)
	}
	if err == nil && last != nil {
		err = last(f)
	}
	return errors.Join(err, f.Close())
}

func readPages(count int64) work {
	return func(p place) error {
		offsets, _ := chance(1)
		buf := make([]byte, page)
		return repeatOn(p, os.O_RDONLY, count, func(f *os.File) error {
			_, err := f.ReadAt(buf, offsets.Int64N(p.size/page)*page)
			return err
		}, nil)
	}
}

func overwritePages(count, syncEvery int64) work {
	return func(p place) error {
		offsets, data := chance(2)
		buf, written := make([]byte, page), int64(0)
		return repeatOn(p, os.O_WRONLY, count, func(f *os.File) error {
			_, _ = data.Read(buf) // never fails
			_, err := f.WriteAt(buf, offsets.Int64N(p.size/page)*page)
			if written++; err == nil && written%syncEvery == 0 {
				err = f.Sync()
			}
			return err
		}, (*os.File).Sync)
	}
}

func appendFlushed(count int64) work {
	return func(p place) error {
		_, data := chance(3)
		buf := make([]byte, page)
		return repeatOn(p, os.O_WRONLY|os.O_CREATE, count, func(f *os.File) error {
			_, _ = data.Read(buf) // never fails
			_, err := f.Write(buf)
			return errors.Join(err, f.Sync())
		}, nil)
	}
}

// writeGenerations stores ten versions of a file of a quarter of the size.
// Each differs from the last in one page of every 2 MiB, on average.
func writeGenerations(p place) error {
	offsets, data := chance(4)
	content := make([]byte, p.size/4)
	_, _ = data.Read(content) // never fails
	for generation := 1; generation <= 10; generation++ {
		if err := os.WriteFile(filepath.Join(p.dir, fmt.Sprint(generation)), content, 0o644); err != nil {
			return err
		}
		for range len(content) >> 21 {
			_, _ = data.Read(content[offsets.IntN(len(content)-page):][:page])
		}
	}
	return nil
}
