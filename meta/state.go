package meta

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
)

// JournalID is the random name of one machine's journal.
type JournalID [16]byte

// State is the backend's account of itself, written last in each checkpoint.
type State struct {
	Store      cas.StoreID
	Journal    JournalID // the journal that the checkpoint came from
	Checkpoint uint64    // the last record that it holds
	Cutter     string    // how content was cut when the store was made
	Features   []string  // what a program must know to open the store
}

// features are those that this program knows, and gives a new store.
var features = []string{"packs", "zstd"}

// Layout implements codec.Record.
func (s *State) Layout(c *codec.Codec) {
	c.Begin("state")
	c.Fixed(s.Store[:])
	c.Fixed(s.Journal[:])
	codec.U64(c, &s.Checkpoint)
	c.Text(&s.Cutter, "cutter")
	codec.List(c, &s.Features, 8, "features")
	for i := range s.Features {
		c.Text(&s.Features[i], "feature")
	}
}

// ReadState returns nil for a backend that holds no store.
func ReadState(backend Reader) (*State, error) {
	var s State
	if found, err := Load(checked{backend}, stateKey, &s); !found || err != nil {
		return nil, err
	}
	if err := s.understood(); err != nil {
		return nil, err
	}
	return &s, nil
}

func (s *State) understood() error {
	for _, f := range s.Features {
		if !slices.Contains(features, f) {
			return fmt.Errorf("the store uses the feature %q: %w", f, codec.ErrNewer)
		}
	}
	return nil
}

// Mark is the journal's account of itself, kept outside the backend because a
// backend can silently lose its latest commits. Its numbers may lag, never lead.
type Mark struct {
	Store      cas.StoreID
	Journal    JournalID
	Checkpoint uint64 // the backend durably holds the records up to here
	Flushed    uint64 // the journal durably held the records up to here
}

// markName is the file of the Mark. It fits one sector, so it is overwritten in place.
const markName = "mark"

// Layout implements codec.Record.
func (m *Mark) Layout(c *codec.Codec) {
	c.Begin("journal mark")
	c.Fixed(m.Store[:])
	c.Fixed(m.Journal[:])
	codec.U64(c, &m.Checkpoint)
	codec.U64(c, &m.Flushed)
}

func (m *Mark) bytes() []byte {
	data := codec.Append(nil, m)
	return binary.LittleEndian.AppendUint32(data, codec.Checksum(0, data))
}

// ReadMark returns nil for a directory that holds no journal.
func ReadMark(dir disk.Dir) (*Mark, error) {
	data, err := disk.ReadFile(dir, markName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	n := len(data) - 4
	if n < 0 || codec.Checksum(0, data[:n]) != binary.LittleEndian.Uint32(data[n:]) {
		return nil, codec.Corruptf("%s/%s fails its checksum", dir.Path(), markName)
	}
	var m Mark
	return &m, codec.Decode(data[:n], &m)
}

// WriteMark durably makes or replaces a journal's mark.
func WriteMark(dir disk.Dir, m Mark) error { return disk.WriteFile(dir, markName, m.bytes()) }
