package cas

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/zeebo/blake3"

	"github.com/qssfs/qssfs/internal/codec"
)

var errWrongName = codec.Corruptf("the pack does not hash to its name")

// IsDamage reports whether an error in reading a pack says that bytes are wrong or
// gone, and not only out of reach for now.
func IsDamage(err error) bool { return errors.Is(blame(Ref{}, err), codec.ErrCorrupt) }

// Contents returns the blocks of a recorded pack, in order of Offset.
func Contents(shelf Shelf, no PackNo, pack *Pack) ([]Ref, error) {
	toc, err := ReadTOC(Shelved{shelf, pack.Digest}, int64(pack.Size))
	if err != nil {
		return nil, err
	}
	if toc.Kind != DataPack || !slices.Equal(toc.Frames, pack.Frames) {
		return nil, codec.Corruptf("the pack's table of contents differs from its record")
	}
	for i := range toc.Blocks {
		toc.Blocks[i].Pack = no // a repair may have given it another
	}
	return toc.Blocks, nil
}

// Verify reads a pack through once. It fails unless every byte hashes to the
// digest, and each of the blocks, which are in order of Offset, to its id.
func Verify(shelf Shelf, pack *Pack, blocks []Ref, width Width) error {
	hash := blake3.New()
	file := io.NewSectionReader(Shelved{shelf, pack.Digest}, 0, MaxObjectBytes+1)
	in := bufio.NewReaderSize(io.TeeReader(file, hash), int(min(pack.Size+1, 2<<20)))
	var stored, raw []byte
	var at uint32
	unseen := len(blocks)
	for _, f := range slices.SortedFunc(slices.Values(pack.Frames), func(a, b Frame) int { return cmp.Compare(a.At, b.At) }) {
		if f.At < at {
			return codec.Corruptf("the pack's frames overlap")
		}
		stored = slices.Grow(stored[:0], int(f.Stored))[:f.Stored]
		_, err := in.Discard(int(f.At - at))
		if err == nil {
			_, err = io.ReadFull(in, stored)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errCutShort
		} else if err != nil {
			return err
		}
		at, raw = f.At+f.Stored, slices.Grow(raw[:0], int(f.Size)+expandSlack)[:f.Size]
		if err := expand(raw, stored); err != nil {
			return err
		}
		i, _ := slices.BinarySearchFunc(blocks, f.Start, func(b Ref, start uint32) int { return cmp.Compare(b.Offset, start) })
		for ; i < len(blocks) && f.holds(blocks[i]); i, unseen = i+1, unseen-1 {
			if b := blocks[i]; width.Sum(raw[b.Offset-f.Start:][:b.Size]) != b.ID {
				return codec.Corruptf("block %s does not hash to its id", b.ID)
			}
		}
	}
	switch _, err := in.WriteTo(io.Discard); {
	case err != nil:
		return err
	case Digest(hash.Sum(nil)) != pack.Digest:
		return errWrongName
	case unseen > 0:
		return codec.Corruptf("the pack has no frame for some of its blocks")
	}
	return nil
}
