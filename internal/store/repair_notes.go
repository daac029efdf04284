package store

import (
	"errors"
	"io/fs"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/internal/disk"
)

// repairName is the file of a repair's notes. While it is there only a repair opens
// the store or collects: the collector would take what has lost its records for garbage.
const repairName = "repairing"

var errRepairCutShort = codec.Corruptf(`a repair was cut short; run "qssfs check --repair" again`)

// repairNotes is what a repair that has met a loss leaves to the next, should it be
// killed. They are saved before the change that they explain.
type repairNotes struct {
	rebuilding bool // the database is not whole
	// wentBack says that operations may have been undone, and their numbers given out.
	wentBack   bool
	wentBackTo int64
	// salvageFrom is the first pack whose unnamed blocks may be those of lost files,
	// or zero if none was lost.
	salvageFrom cas.PackNo
	losses      []string
}

// Layout implements codec.Record.
func (n *repairNotes) Layout(c *codec.Codec) {
	c.Begin("repair notes")
	c.Bool(&n.rebuilding, "rebuilding flag")
	c.Bool(&n.wentBack, "going back flag")
	codec.U64(c, &n.wentBackTo)
	codec.U64(c, &n.salvageFrom)
	codec.List(c, &n.losses, 8, "losses")
	for i := range n.losses {
		c.String(&n.losses[i], "loss")
	}
}

func (n *repairNotes) load(root disk.Dir) error {
	data, err := disk.ReadFile(root, repairName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && codec.Decode(data, n) != nil {
		*n = repairNotes{wentBack: true, salvageFrom: 1}
	}
	return err
}

func (n *repairNotes) save(root disk.Dir) error {
	return disk.WriteFile(root, repairName, codec.Append(nil, n))
}

func dropRepairNotes(root disk.Dir) error {
	if err := root.Remove(repairName); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return root.Sync()
}
