package format

import (
	"bytes"
	"encoding/hex"

	"github.com/klauspost/compress/zstd"
	"github.com/zeebo/blake3"
)

type place struct{ pack, offset uint64 }

type frame struct{ start, size, at, stored uint64 }

func (f *fields) frame() frame { return frame{f.u32(), f.u32(), f.u32(), f.u32()} }

// ref is a block within a pack.
type ref struct {
	id           []byte
	offset, size uint64
}

func (r *reader) ref(f *fields) ref { return ref{f.take(uint64(r.Width)), f.u32(), f.u32()} }

func (b ref) is(data []byte) bool {
	sum := blake3.Sum256(data)
	return bytes.HasPrefix(sum[:], b.id)
}

func (f frame) holds(b ref) bool { return f.start <= b.offset && b.offset+b.size <= f.start+f.size }

var decoder = must(zstd.NewReader(nil))

// extract returns nil unless one of a pack's frames has the block, intact.
func (r *reader) extract(pack []byte, frames []frame, b ref) []byte {
	for _, f := range frames {
		if !f.holds(b) || f.at+f.stored > uint64(len(pack)) {
			continue
		}
		data, form := pack[f.at:][:f.stored], "raw frame"
		if f.stored != f.size {
			data, _ = decoder.DecodeAll(data, nil) // the size and the hash tell
			form = "zstd frame"
		}
		if uint64(len(data)) == f.size && b.is(data[b.offset-f.start:][:b.size]) {
			r.Met[form] = true
			return data[b.offset-f.start:][:b.size]
		}
	}
	return nil
}

func (r *reader) block(id []byte) (data []byte) {
	if r.packed != nil {
		require(r.packed[string(id)] != nil, "block %x is in no pack", id)
		return r.packed[string(id)]
	}
	b, pack := ref{id: id}, uint64(0)
	r.row("b"+string(id), func(f *fields) {
		b.size = f.u64()
		require(f.u8() == 16, "a block's place has the wrong length")
		pack, b.offset, _ = f.u64(), f.u64(), f.u64()
	})
	if r.rows[key('p', pack)] != nil {
		r.row(key('p', pack), func(f *fields) {
			name, _ := hex.EncodeToString(f.take(32)), f.u64()
			data = r.extract(r.file("packs", name[:2], name), list(f, f.frame), b)
		})
	} else if n := r.notes[place{pack, b.offset}]; len(n.riding) > 0 {
		r.Met["riding block"], data = true, n.riding
	} else {
		r.Met["described frame"], data = true, r.extract(r.file("journal", openPack(pack)), []frame{n.frame}, b)
	}
	require(b.is(data), "block %x is damaged", id)
	return data
}
