package store

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// Usage is the room that a file or tree takes. Sizes are of content, not of metadata.
type Usage struct {
	Path    string `json:"path"`
	Entries uint64 `json:"entries"` // of any type, the path's own included
	Files   uint64 `json:"files"`   // names of regular files
	// LogicalBytes sums the files' sizes, once for each inode.
	LogicalBytes uint64 `json:"logical_bytes"`
	// StoredBytes is what their blocks take, each once and after compression.
	StoredBytes uint64 `json:"stored_bytes"`
	// FreeableBytes is the part of that which nothing outside the path uses.
	FreeableBytes uint64 `json:"freeable_bytes"`
}

// surveyBlocks bounds the blocks that one pass over a tree keeps count of.
const surveyBlocks = 1 << 21

// Usage measures the file or tree at a path from the root, and reads no content.
// progress, if not nil, hears how many entries have been visited.
func (s *Store) Usage(ctx context.Context, path string, progress func(entries uint64)) (Usage, error) {
	return s.usage(ctx, path, progress, surveyBlocks)
}

func (s *Store) usage(ctx context.Context, path string, progress func(uint64), room int) (u Usage, err error) {
	// Only a published pack tells what its frames were compressed to.
	if len(s.packer.Unpublished()) > 0 || len(s.files.inodes()) > 0 {
		if s.writable() == nil && s.flushFiles() == nil {
			_ = s.publish() // on a full disk, blocks that wait count as uncompressed
		}
	}
	view, err := s.db.Snapshot()
	if err != nil {
		return u, err
	}
	defer view.Close()
	top, err := s.findIn(view, path)
	if err != nil {
		return u, err
	}
	var visited uint64
	var stored, freeable float64
	for from := uint64(0); ; {
		v := survey{ctx: ctx, s: s, view: view, room: room, from: from, to: math.MaxUint64}
		err := v.run(top, func() {
			if visited++; visited%descentPage == 0 && progress != nil {
				progress(visited)
			}
		})
		if err == nil {
			err = v.weigh(&stored, &freeable)
		}
		if err != nil {
			return u, err
		}
		if from = v.to + 1; v.to == math.MaxUint64 {
			u, u.Path = v.Usage, path
			u.StoredBytes += uint64(math.Round(stored))
			u.FreeableBytes += uint64(math.Round(freeable))
			return u, nil
		}
	}
}

// survey is one pass over a tree, which plays its deletion out on the counts. It
// follows the blocks whose ids start with a number in [from, to], and lowers to when
// they are too many.
type survey struct {
	ctx   context.Context
	s     *Store
	view  meta.Reader
	Usage // but for the blocks

	room     int
	from, to uint64
	// These hold all that the tree reaches, with how many references would go.
	pieces map[meta.PieceNo]pieceShare
	blocks map[cas.BlockID]uint64
}

type pieceShare struct{ refs, lost uint64 }

func (v *survey) run(top named, visited func()) error {
	v.pieces, v.blocks = map[meta.PieceNo]pieceShare{}, map[cas.BlockID]uint64{}
	links := v.s.newInodeMap()
	defer links.close()
	visit := func(_ struct{}, e named) (none struct{}, err error) {
		visited()
		if v.Entries++; !e.IsRegular() {
			return none, nil
		}
		v.Files++
		met, err := links.meet(e)
		if err == nil && met == 1 {
			v.LogicalBytes += e.Size
			v.StoredBytes += uint64(len(e.Data))
			err = v.reach(e.Tree.Extents, 0)
		}
		if err == nil && met == e.Nlink {
			v.FreeableBytes += uint64(len(e.Data))
			err = v.reach(e.Tree.Extents, 1)
		}
		return none, err
	}
	if _, err := visit(struct{}{}, top); err != nil {
		return err
	}
	return descend(v.ctx, v.view, top, struct{}{}, visit)
}

// reach notes what extents name, and that each of those would lose so many references.
func (v *survey) reach(extents meta.Extents, lost uint64) error {
	for i := range extents {
		if e := &extents[i]; e.IsBlock() {
			v.reachBlock(e.Block, lost)
		} else if e.Data > 0 {
			if err := v.reachPiece(e, lost); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *survey) reachPiece(e *meta.Extent, lost uint64) error {
	share, known := v.pieces[e.Piece]
	share.lost += lost
	if v.pieces[e.Piece] = share; known && (lost == 0 || share.lost != share.refs) {
		return nil
	}
	var piece meta.Piece
	if err := meta.Require(v.view, meta.Key(meta.KindPiece, e.Piece), &piece); err != nil {
		return err
	}
	if v.pieces[e.Piece] = (pieceShare{piece.Refs, share.lost}); share.lost != piece.Refs {
		lost = 0
	}
	if err := v.ctx.Err(); err != nil {
		return err
	}
	return v.reach(piece.Extents, lost)
}

func idPrefix(id cas.BlockID) uint64 { return binary.BigEndian.Uint64(id[:]) }

func (v *survey) reachBlock(id cas.BlockID, lost uint64) {
	if at := idPrefix(id); at < v.from || at > v.to {
		return
	}
	if v.blocks[id] += lost; len(v.blocks) > v.room && v.from < v.to {
		v.to -= (v.to-v.from)/4 + 1
		maps.DeleteFunc(v.blocks, func(id cas.BlockID, _ uint64) bool { return idPrefix(id) > v.to })
	}
}

// weigh adds up the blocks. One that shares a frame is given its part of that.
func (v *survey) weigh(stored, freeable *float64) error {
	type weighed struct {
		ref   cas.Ref
		freed bool
	}
	r, byPack := v.view, map[cas.PackNo][]weighed{}
	for _, id := range slices.SortedFunc(maps.Keys(v.blocks), func(a, b cas.BlockID) int { return bytes.Compare(a[:], b[:]) }) {
		var block meta.Block
		if err := cmp.Or(v.ctx.Err(), meta.Require(r, meta.BlockKey(id, v.s.width), &block)); err != nil {
			return err
		}
		byPack[block.Place.Pack] = append(byPack[block.Place.Pack], weighed{block.Ref(id), v.blocks[id] == block.Refs})
	}
	for no, blocks := range byPack {
		var pack cas.Pack
		if _, err := meta.Load(r, meta.Key(meta.KindPack, no), &pack); err != nil {
			return err
		}
		for _, b := range blocks {
			size := float64(b.ref.Size)
			if frame, found := pack.Frames.Find(b.ref); found {
				size *= float64(frame.Stored) / float64(frame.Size)
			}
			if *stored += size; b.freed {
				*freeable += size
			}
		}
	}
	return nil
}
