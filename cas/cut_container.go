package cas

// container is a format that wraps files in framing. It only steers cut points,
// so a wrong guess costs space and never content.
//
// A container keeps its state in a position, which leaves Cutter a plain value.
type container interface {
	// starts reports whether a stream that begins with signature is in this
	// format. A signature is shorter than signatureBytes only if the stream is.
	starts(signature []byte) bool
	// next names the part at the start of data, and the position after it. It
	// may be undecided only while data is shorter than MaxBlock and not final,
	// and what it decides must not depend on how much data it was shown.
	next(at position, data []byte, final bool) (part, position)
}

var containers = []container{tarFormat{}}

// signatureBytes is enough to recognise any container.
const signatureBytes = 512

func recognise(data []byte) container {
	for _, format := range containers {
		if format.starts(data[:min(len(data), signatureBytes)]) {
			return format
		}
	}
	return nil
}

// position is what a container remembers between parts. It starts as zero.
type position struct {
	step uint8
	size int64 // of the current part, as step defines it
	// A size that framing gave in advance for the next member.
	announced    int64
	hasAnnounced bool
}

// part is a run of a container's bytes.
type part struct {
	kind partKind
	size int64
}

type partKind uint8

const (
	undecided partKind = iota // more data is needed
	framing                   // 1 to MaxBlock bytes, all within data
	member                    // at least 1 byte, cut as a loose file is
	foreign                   // the format has ended or is broken
)
