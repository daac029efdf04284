package format

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/zeebo/blake3"
)

// shelf is what the packs tell with no help from the metadata.
type shelf struct {
	blocks map[string][]byte   // by id
	copies map[string][][]byte // the parts of each, by the head that they share
}

func (r *reader) scanPacks() shelf {
	s := shelf{map[string][]byte{}, map[string][][]byte{}}
	for _, path := range must(filepath.Glob(filepath.Join(r.dir, "packs", "??", "[0-9a-f]*"))) {
		r.scanPack(path, s)
	}
	return s
}

func (r *reader) scanPack(path string, s shelf) {
	const headSize, footerSize = 39, 12
	pack := must(os.ReadFile(path))
	require(fmt.Sprintf("%x", blake3.Sum256(pack)) == filepath.Base(path), "%s is damaged", path)
	footer := fields(pack[len(pack)-footerSize:])
	tableAt := len(pack) - footerSize - int(footer.u64())
	head, table := pack[:headSize], pack[tableAt:len(pack)-footerSize]
	require(uint64(crc(table)) == footer.u32() && bytes.HasPrefix(table, head), "%s has a bad table", path)
	record(table, func(f *fields) {
		magic, kind, width, store, _, _ := f.take(4), f.u8(), f.u8(), f.take(16), f.u64(), f.take(8)
		if r.id == nil {
			r.id, r.Width = store, int(width)
		}
		require(string(magic) == "QSPK" && int(width) == r.Width && bytes.Equal(store, r.id), "%s is not ours", path)
		r.Met[fmt.Sprint("pack kind ", kind)] = true
		frames := list(f, f.frame)
		for _, b := range list(f, func() ref { return r.ref(f) }) {
			s.blocks[string(b.id)] = r.extract(pack, frames, b)
			require(s.blocks[string(b.id)] != nil, "block %x of %s is damaged", b.id, path)
		}
		if kind == 3 {
			s.copies[string(head)] = append(s.copies[string(head)], pack[headSize:tableAt])
		}
	})
}

// loadCopy takes the rows of the newest whole copy of the metadata.
func (r *reader) loadCopy(s shelf) {
	var newest uint64
	for _, parts := range s.copies {
		var taken, count uint64
		rows := map[string][]byte{}
		for _, part := range parts {
			record(part, func(f *fields) {
				r.state(f)
				require(f.u8() == 1, "unknown version")
				taken = f.u64()
				r.header(f.take(32))
				if index, last := f.u64(), f.u8(); last == 1 {
					count = index + 1
				}
				for stream := fields(must(decoder.DecodeAll(f.bytes(), nil))); len(stream) > 0; {
					keyLength, valueLength := stream.u64(), stream.u64()
					k := string(stream.take(keyLength))
					rows[k] = stream.take(valueLength)
				}
			})
		}
		if count == uint64(len(parts)) && taken > newest {
			newest, r.rows, r.packed = taken, rows, s.blocks
		}
	}
	require(newest > 0, "the packs hold no whole copy of the metadata")
}
