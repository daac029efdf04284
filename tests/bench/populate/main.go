// Command populate fills a store with many files and blocks through the engine,
// so that tests/bench can time a mount of it beside an empty one. The blocks are
// tiny: it is their number that weighs on the metadata.
package main

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"syscall"
	"time"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/store"
)

const filesPerDirectory = 1000

func main() {
	files := flag.Int("files", 2_000_000, "how many files")
	blocks := flag.Int("blocks", 10, "how many blocks in each")
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("usage: populate [-files N] [-blocks N] STORE")
	}
	st, err := store.Open(flag.Arg(0), store.Options{Config: config.Default().Store, Create: true})
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(populate(st, *files, *blocks), st.Close()); err != nil {
		log.Fatal(err)
	}
}

func populate(st *store.Store, files, blocks int) error {
	directory := store.NewNode{Mode: syscall.S_IFDIR | 0o755}
	bucket, err := st.Create(store.Root, "populated", directory)
	var dir store.Attr
	began := time.Now()
	for i := 0; err == nil && i < files; i++ {
		if i%filesPerDirectory == 0 {
			if dir, err = st.Create(bucket.Ino, fmt.Sprint(i/filesPerDirectory), directory); err != nil {
				break
			}
		}
		if err = writeFile(st, dir.Ino, i, blocks); (i+1)%100_000 == 0 {
			log.Printf("%d files after %v", i+1, time.Since(began).Round(time.Second))
		}
	}
	return err
}

func writeFile(st *store.Store, dir store.Ino, number, blocks int) error {
	attr, err := st.Create(dir, fmt.Sprint("file-", number), store.NewNode{Mode: syscall.S_IFREG | 0o644})
	if err != nil {
		return err
	}
	h := st.OpenCreated(attr.Ino)
	st.Forget(attr.Ino, 1)
	for b := 0; err == nil && b < blocks; b++ {
		// Holes between them keep the blocks apart.
		err = h.Write(binary.LittleEndian.AppendUint64([]byte{1}, uint64(number*blocks+b)), uint64(b+1)<<24)
	}
	return errors.Join(err, h.Close())
}
