package cas

// The bounds of a block. Only the end of a file or of a container's member, and
// framing, are shorter than MinBlock.
const (
	MinBlock = 44 << 10
	MaxBlock = 256 << 10
)

// CutterName identifies the cut points. Another choice of them would still read
// the store, but match little of what is in it.
const CutterName = "42+jc-v1.1.0/2/8/214+tar1"

// Cut is the next Len bytes of a stream.
type Cut struct {
	Len int
	// Aside marks a container's framing, which changes more often than the
	// members do. The caller gathers it in blocks of its own.
	Aside bool
}

// maxNesting is how many containers, one inside another, are looked into.
const maxNesting = 4

// Cutter cuts one stream into blocks, by content and along the members of
// containers. The zero value is at the start of a stream, and a copy is
// independent of its original.
type Cutter struct {
	levels [maxNesting]level // the stream, its current member, and so on
	want   int               // how much data is worth another try
}

// level is the progress through a stream, or through a member as if it were one.
type level struct {
	format container // nil until one is recognised
	at     position
	member int64 // bytes left of the current member
	plain  bool  // the rest is cut by content
}

// Cut appends cuts that cover a prefix of data. The next call must pass the rest
// again, followed by any new bytes. The rest is shorter than MaxBlock, and empty
// if final says that the stream ends with data. How a stream is split between
// calls has no effect on its cuts.
func (c *Cutter) Cut(cuts []Cut, data []byte, final bool) []Cut {
	if len(data) < c.want && !final {
		return cuts
	}
	for len(data) > 0 {
		cut := nextCut(c.levels[:], data, final)
		if cut.Len == 0 {
			break
		}
		cuts, data = append(cuts, cut), data[cut.Len:]
	}
	// The rest will be scanned again. Letting it grow by a quarter first keeps
	// the cost of tiny appends linear.
	c.want = min(len(data)+len(data)/4, MaxBlock)
	return cuts
}

// nextCut returns the cut at the start of data, which is not empty, or a zero
// one if that depends on bytes yet to come.
func nextCut(levels []level, data []byte, final bool) Cut {
	if len(levels) == 0 || levels[0].plain {
		return Cut{Len: cutContent(data, final)}
	}
	l, inner := &levels[0], levels[1:]
	if l.member > 0 {
		if int64(len(data)) >= l.member {
			data, final = data[:l.member], true
		}
		cut := nextCut(inner, data, final)
		l.member -= int64(cut.Len)
		return cut
	}
	if l.format == nil {
		if len(data) < signatureBytes && !final {
			return Cut{}
		}
		if l.format = recognise(data); l.format == nil {
			l.plain = true
			return nextCut(levels, data, final)
		}
	}
	next, at := l.format.next(l.at, data, final)
	switch next.kind {
	case undecided:
		return Cut{}
	case framing:
		l.at = at
		return Cut{Len: int(next.size), Aside: true}
	case member:
		l.at, l.member = at, next.size
		clear(inner)
	case foreign:
		l.plain = true
	}
	return nextCut(levels, data, final)
}
