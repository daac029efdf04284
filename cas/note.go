package cas

import "github.com/qssfs/qssfs/internal/codec"

// Note tells recovery where to find a block whose pack is not yet published. It
// goes in the first journal record that names the block.
type Note struct {
	Ref
	Data  []byte // the block itself, if its frame was not yet staged
	Frame Frame  // or else its frame, in the open pack's file
}

// NoteSize is the least that a Note takes in a record.
const NoteSize = int(Short) + 24

// Layout passes a note as part of a record.
func (n *Note) Layout(c *codec.Codec, width Width) {
	codec.U64(c, &n.Pack)
	n.layout(c, width)
	if c.Bytes(&n.Data, "block"); n.Data == nil {
		n.Frame.layout(c)
		c.Require(n.Frame.holds(n.Ref), "frame")
	} else {
		c.Require(len(n.Data) == int(n.Size), "block")
	}
}

// maxRiders bounds the bytes that one record carries to spare its writer a wait
// for the compressor.
const maxRiders = 512 << 10

// Notes returns what a record that is the first to name these blocks must carry.
// The frames that the notes describe have reached the host, and the next Flush
// covers them.
func (p *Packer) Notes(refs []Ref) ([]Note, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var notes []Note
	riding := 0
	for _, ref := range refs {
		pack := p.open[ref.Pack]
		if pack == nil {
			continue
		}
		loose := pack.looseFrameOf(ref)
		for loose != nil && loose != pack.filling && riding+int(ref.Size) > maxRiders {
			p.changed.Wait()
			loose = pack.looseFrameOf(ref)
		}
		if loose != nil {
			notes = append(notes, Note{Ref: ref, Data: loose.copyOf(ref)})
			riding += int(ref.Size)
			continue
		}
		frame, _ := pack.toc.Frames.Find(ref) // a block that is not loose is staged
		end := int64(frame.At + frame.Stored)
		if err := pack.write(end); err != nil {
			return nil, err
		}
		pack.noted = max(pack.noted, end)
		notes = append(notes, Note{Ref: ref, Frame: frame})
	}
	return notes, nil
}
