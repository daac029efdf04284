package meta

import (
	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/internal/codec"
)

// UpkeepKey is the key of the Upkeep, which a new store lacks.
const UpkeepKey = "_STORE_UPKEEP"

// Upkeep is what the work in the background remembers. Times are in Unix
// nanoseconds, and zero for never.
type Upkeep struct {
	DamagedPacks uint64 // counts the PackUses that say so
	Scrubbed     int64  // when a scrub last ended
	Verified     int64  // when the backend was last read through
	Damage       string // what that found

	// The latest copy of the metadata.
	Copied    int64
	CopyPacks []cas.Digest
	Outdated  int64 // the time of the first change that it lacks
}

// Layout implements codec.Record.
func (u *Upkeep) Layout(c *codec.Codec) {
	c.Begin("upkeep")
	codec.U64(c, &u.DamagedPacks)
	codec.U64(c, &u.Scrubbed)
	codec.U64(c, &u.Verified)
	c.String(&u.Damage, "damage")
	codec.U64(c, &u.Copied)
	codec.List(c, &u.CopyPacks, len(cas.Digest{}), "packs")
	for i := range u.CopyPacks {
		c.Fixed(u.CopyPacks[i][:])
	}
	codec.U64(c, &u.Outdated)
}
