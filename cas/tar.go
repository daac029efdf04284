package cas

// tarFormat follows tar streams: v7, ustar, GNU and pax. Each is 512-byte
// records: a header, its body, and padding up to the next record.
type tarFormat struct{}

const tarRecord = 512

// The steps of a position. Its size is that of the last header's body.
const (
	tarAtHeader    = iota // or at the zeros that end an archive
	tarAtSparseMap        // a further record of a GNU sparse header
	tarAtBody
	tarAtPadding
	tarAtPaxRecords // a body that describes the next member, with its padding
	tarAtOtherNote  // the same, but it cannot hold a size
)

func (tarFormat) starts(signature []byte) bool {
	_, ok := parseTarHeader(signature)
	return ok
}

func (t tarFormat) next(at position, data []byte, final bool) (part, position) {
	need := int64(tarRecord)
	switch at.step {
	case tarAtBody:
		if at.step = tarAtPadding; at.size == 0 {
			return t.next(at, data, final)
		}
		return part{member, at.size}, at
	case tarAtPadding:
		need = tarPadding(at.size)
	case tarAtPaxRecords, tarAtOtherNote:
		need = at.size + tarPadding(at.size)
	}
	if int64(len(data)) < need {
		if final {
			return part{kind: foreign}, at
		}
		return part{kind: undecided}, at
	}

	switch at.step {
	case tarAtHeader:
		return tarHeaderPart(at, data, final)
	case tarAtSparseMap:
		if data[tarSparseMapContinues] == 0 {
			at.step = tarAtBody
		}
		return part{framing, need}, at
	case tarAtPaxRecords:
		if size, ok := paxSize(data[:at.size]); ok {
			at.announced, at.hasAnnounced = size, true
		}
	}
	if at.step = tarAtHeader; need == 0 {
		return t.next(at, data, final)
	}
	return part{framing, need}, at
}

func tarPadding(size int64) int64 { return -size & (tarRecord - 1) }

func tarHeaderPart(at position, data []byte, final bool) (part, position) {
	if isZero(data[:tarRecord]) {
		return tarZerosPart(data, final), position{}
	}
	h, ok := parseTarHeader(data)
	if !ok {
		return part{kind: foreign}, at
	}
	at.step, at.size = tarAtBody, h.size
	switch h.kind {
	case 'x', 'X', 'g', 'L', 'K': // pax, Solaris, global pax, long name, long link
		// A note that is too long to hold is passed over like a member.
		if h.size <= MaxBlock {
			at.step = tarAtOtherNote
			if h.kind == 'x' || h.kind == 'X' {
				at.step = tarAtPaxRecords
			}
		}
		return part{framing, tarRecord}, at
	case '1', '2', '3', '4', '5', '6': // links, devices, directories and FIFOs have no body
		return part{framing, tarRecord}, position{}
	case 'S':
		if h.sparseMapFollows {
			at.step = tarAtSparseMap
		}
	}
	if at.hasAnnounced {
		at.size, at.hasAnnounced = at.announced, false
	}
	return part{framing, tarRecord}, at
}

// tarZerosPart takes the zero records after an archive; another may follow them.
// A whole block of them is content, so that it can become a hole.
func tarZerosPart(data []byte, final bool) part {
	for n := 0; n < MaxBlock; n += tarRecord {
		if n+tarRecord > len(data) && !final {
			return part{kind: undecided}
		}
		if n+tarRecord > len(data) || !isZero(data[n:n+tarRecord]) {
			return part{framing, int64(n)}
		}
	}
	return part{member, MaxBlock}
}
