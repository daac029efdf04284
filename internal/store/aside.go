package store

// A container's framing is gathered in blocks of about asideSize, each from at most
// asideReach of the stream.
const (
	asideSize  = 64 << 10
	asideReach = 8 << 20
)

// aside is the block of a container's framing that is being gathered.
type aside struct {
	data  []byte
	runs  []run
	saved int // how many runs a flush has stored
}

type run struct {
	at             uint64
	offset, length int
}

func (a *aside) gather(at uint64, data []byte) {
	if last := len(a.runs) - 1; last >= a.saved && a.runs[last].at+uint64(a.runs[last].length) == at {
		a.runs[last].length += len(data)
	} else {
		a.runs = append(a.runs, run{at, len(a.data), len(data)})
	}
	a.data = append(a.data, data...)
}

// addTo adds the runs from the given one on to a batch, as one block.
func (a *aside) addTo(b *batch, from int) {
	if from == len(a.runs) {
		return
	}
	skip := a.runs[from].offset
	block := b.add(newBlock{data: a.data[skip:], at: a.runs[from].at})
	for _, r := range a.runs[from:] {
		b.place(block, r.offset-skip, r.length, r.at)
	}
}
