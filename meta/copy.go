package meta

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"

	"github.com/klauspost/compress/zstd"

	"github.com/qssfs/qssfs/header"
	"github.com/qssfs/qssfs/internal/codec"
)

// CopyPart is one part of a copy of the metadata. A copy leaves out what can be
// worked out again: listings from the entries, and all that the packs tell of blocks.
type CopyPart struct {
	Taken  int64 // Unix nanoseconds
	Header [header.Size]byte
	State  State
	Index  uint64
	Last   bool
	// Rows is a zstd stream of: key length u64 | value length u64 | key | value.
	Rows []byte
}

// Layout implements codec.Record.
func (p *CopyPart) Layout(c *codec.Codec) {
	p.State.Layout(c)
	c.Begin("metadata copy")
	codec.U64(c, &p.Taken)
	c.Fixed(p.Header[:])
	codec.U64(c, &p.Index)
	c.Bool(&p.Last, "last flag")
	c.Bytes(&p.Rows, "rows")
}

const (
	copyWindow   = 8 << 20
	maxCopiedRow = 1 << 20
)

// copied are the keys that a copy holds, in order.
var copied = []Range{
	{All(KindXattr).From, All(KindBlock).From},
	{All(KindBlock).To, All(KindListing).From},
	{All(KindListing).To, PackTotalsKey + "\x00"},
	{All(KindPack).To, All(KindPackUse).From},
	{All(KindPackUse).To, "\xff"},
}

// WriteCopy gives put the parts of a copy of r, each like part and with about
// partBytes of rows.
func WriteCopy(ctx context.Context, r Reader, part CopyPart, partBytes int, put func(*CopyPart) error) error {
	state, err := r.Get(stateKey)
	if err = cmp.Or(err, decode(stateKey, state, &part.State)); err != nil {
		return err
	}
	var rows bytes.Buffer
	out, err := zstd.NewWriter(&rows, zstd.WithWindowSize(copyWindow), zstd.WithEncoderConcurrency(1), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return err
	}
	endPart := func() error {
		if err := out.Close(); err != nil {
			return err
		}
		part.Rows = rows.Bytes()
		err := put(&part)
		part.Index++
		rows.Reset()
		out.Reset(&rows)
		return err
	}
	var row []byte
	for _, keys := range copied {
		scanErr := r.Scan(keys.From, keys.To, func(key string, value []byte) bool {
			row = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(row[:0], uint64(len(key))), uint64(len(value)))
			row = append(append(row, key...), value...)
			if _, err = out.Write(row); err == nil && rows.Len() >= partBytes {
				err = endPart()
			}
			err = cmp.Or(err, ctx.Err())
			return err == nil
		})
		if err = cmp.Or(err, scanErr); err != nil {
			return err
		}
	}
	part.Last = true
	return endPart()
}

// Each visits a part's rows in order of key.
func (p *CopyPart) Each(visit func(key string, value []byte) error) error {
	unzipped, err := zstd.NewReader(bytes.NewReader(p.Rows), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(copyWindow))
	if err != nil {
		return err
	}
	defer unzipped.Close()
	for in := bufio.NewReader(unzipped); ; {
		var lengths [2]uint64
		err := binary.Read(in, binary.LittleEndian, &lengths)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil || min(lengths[0], lengths[1]) == 0 || max(lengths[0], lengths[1]) > maxCopiedRow {
			return codec.Corruptf("the copy of the metadata has a bad row")
		}
		row := make([]byte, lengths[0]+lengths[1])
		if _, err := io.ReadFull(in, row); err != nil {
			return codec.Corruptf("the copy of the metadata ends within a row")
		}
		if err := visit(string(row[:lengths[0]]), row[lengths[0]:]); err != nil {
			return err
		}
	}
}

// Restore stores a part's rows in a backend, and a listing for each entry among them.
func (p *CopyPart) Restore(backend Backend) error {
	if err := p.State.understood(); err != nil {
		return err
	}
	page, size := map[string][]byte{}, 0
	err := p.Each(func(key string, value []byte) error {
		if Kind(key[0]) == KindEntry {
			var e Entry
			if err := decode(key, value, &e); err != nil {
				return err
			} else if len(key) <= len(Key(KindEntry, e.Ino)) {
				return codec.Corruptf("the copy of the metadata has an entry with no name")
			}
			byPosition := PairKey(KindListing, KeyNumber[Ino](key), e.Position)
			page[byPosition] = sumValue(byPosition, codec.Append(nil, &Listing{Ino: e.Ino, Type: e.Type, Name: KeyName(key)}))
		}
		if page[key], size = sumValue(key, value), size+len(key)+len(value); size < 2<<20 {
			return nil
		}
		full := page
		page, size = map[string][]byte{}, 0
		return backend.Apply(maps.All(full))
	})
	if err != nil {
		return err
	}
	return backend.Apply(maps.All(page))
}
