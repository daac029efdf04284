package store

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/qssfs/qssfs/meta"
)

// Stats describes a store. All sizes are in bytes.
type Stats struct {
	// Files counts the names of regular files, and LogicalBytes sums their sizes,
	// once for each inode. Neither takes snapshots in.
	Files         uint64 `json:"files"`
	LogicalBytes  uint64 `json:"logical_bytes"`
	SnapshotBytes uint64 `json:"snapshot_bytes"`
	// StoredBytes is what the content takes: in packs, and inline in the metadata.
	StoredBytes uint64 `json:"stored_bytes"`

	SparseSavedBytes      uint64 `json:"sparse_saved_bytes"`
	DedupSavedBytes       uint64 `json:"dedup_saved_bytes"`
	CompressionSavedBytes uint64 `json:"compression_saved_bytes"`
	// GarbageBytes estimates the part of StoredBytes that collection can free.
	GarbageBytes uint64 `json:"garbage_bytes"`

	Blocks uint64 `json:"blocks"`
	Packs  uint64 `json:"packs"`

	// DamagedPacks counts those in which a read, a scrub or a check has met damage.
	DamagedPacks uint64 `json:"damaged_packs"`
	// MetadataDamage is what the last scrub found wrong with the metadata.
	MetadataDamage   string    `json:"metadata_damage,omitempty"`
	LastScrub        time.Time `json:"last_scrub,omitzero"`
	LastMetadataCopy time.Time `json:"last_metadata_copy,omitzero"`
	// Failure says why the store has turned read-only, if it has.
	Failure string `json:"failure,omitempty"`
}

func (s *Store) totals() (totals meta.Totals, err error) {
	err = s.db.View(func(r meta.Reader) error { return meta.Require(r, meta.TotalsKey, &totals) })
	return totals, err
}

func minus(a, b uint64) uint64 { return a - min(a, b) }

// timeOf converts Unix nanoseconds, of which zero means never.
func timeOf(nanoseconds int64) time.Time {
	if nanoseconds == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanoseconds)
}

// Stats reads the store's totals, which every operation keeps up to date.
func (s *Store) Stats() (Stats, error) {
	var t meta.Totals
	var packs meta.PackTotals
	var upkeep meta.Upkeep
	// A block goes from unnamed to counted, and a pack from open to recorded, so
	// in this order neither is missed.
	open, unnamed := s.packer.Unpublished(), s.pins.unnamedBytes()
	err := s.db.View(func(r meta.Reader) (err error) {
		if err := cmp.Or(meta.Require(r, meta.TotalsKey, &t), meta.Require(r, meta.PackTotalsKey, &packs)); err != nil {
			return err
		}
		for no, pack := range open {
			if recorded, err := r.Get(meta.Key(meta.KindPack, no)); err != nil {
				return err
			} else if recorded == nil {
				packs.Stored, packs.Content = packs.Stored+pack.Stored, packs.Content+pack.Content
			}
		}
		upkeep, err = loadUpkeep(r)
		return err
	})
	shareOf := func(content uint64) uint64 { // what so many bytes of blocks take in the packs
		return uint64(float64(packs.Stored) * min(float64(content)/float64(max(packs.Content, 1)), 1))
	}
	stats := Stats{
		Files: t.Files, LogicalBytes: t.Bytes, SnapshotBytes: t.SnapshotBytes, StoredBytes: packs.Stored + t.InlineBytes,
		SparseSavedBytes:      minus(t.Bytes+t.SnapshotBytes, t.DataBytes),
		DedupSavedBytes:       minus(t.DataBytes, t.InlineBytes+t.BlockBytes),
		CompressionSavedBytes: minus(t.BlockBytes, shareOf(t.BlockBytes)),
		GarbageBytes:          shareOf(minus(packs.Content, t.BlockBytes+unnamed)),
		Blocks:                t.Blocks, Packs: packs.Packs,
		DamagedPacks: upkeep.DamagedPacks, MetadataDamage: upkeep.Damage,
		LastScrub: timeOf(upkeep.Scrubbed), LastMetadataCopy: timeOf(upkeep.Copied),
	}
	if failure := s.failed(); failure != nil {
		stats.Failure = failure.Error()
	}
	return stats, err
}

type counters struct {
	written, read, stored, damage     atomic.Uint64
	collected, freed, moved, scrubbed atomic.Uint64
}

// Activity counts what has happened since the store was opened.
type Activity struct {
	WrittenBytes   uint64 `json:"written_bytes"`
	ReadBytes      uint64 `json:"read_bytes"`
	PackedBytes    uint64 `json:"packed_bytes"` // published in packs
	CacheHits      uint64 `json:"cache_hits"`   // in blocks
	CacheMisses    uint64 `json:"cache_misses"`
	DamagedReads   uint64 `json:"damaged_reads"`
	CollectedPacks uint64 `json:"collected_packs"`
	FreedBytes     uint64 `json:"freed_bytes"` // by the collector
	MovedBytes     uint64 `json:"moved_bytes"`
	ScrubbedBytes  uint64 `json:"scrubbed_bytes"`
	// JournalBytes is not a count, but what the next checkpoint has to move.
	JournalBytes uint64 `json:"journal_bytes"`
}

// Activity returns the counts.
func (s *Store) Activity() Activity {
	c := &s.counters
	_, journal := s.db.Backlog()
	return Activity{
		WrittenBytes: c.written.Load(), ReadBytes: c.read.Load(), PackedBytes: c.stored.Load(),
		CacheHits: s.reader.Hits.Load(), CacheMisses: s.reader.Misses.Load(), DamagedReads: c.damage.Load(),
		CollectedPacks: c.collected.Load(), FreedBytes: c.freed.Load(), MovedBytes: c.moved.Load(),
		ScrubbedBytes: c.scrubbed.Load(), JournalBytes: uint64(journal),
	}
}
