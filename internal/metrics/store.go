package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/qssfs/qssfs/internal/store"
)

// A storeCollector reads the engine's own counts at each scrape.
type storeCollector struct{ store *store.Store }

// Describe sends nothing, which lets Collect name its metrics as it goes.
func (storeCollector) Describe(chan<- *prometheus.Desc) {}

func (c storeCollector) Collect(out chan<- prometheus.Metric) {
	emitter := func(kind prometheus.ValueType) func(name, help string, value uint64) {
		return func(name, help string, value uint64) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc("qssfs_"+name, help, nil, nil), kind, float64(value))
		}
	}
	counter, gauge := emitter(prometheus.CounterValue), emitter(prometheus.GaugeValue)

	a := c.store.Activity()
	counter("written_bytes_total", "Bytes written to files.", a.WrittenBytes)
	counter("read_bytes_total", "Bytes read from files.", a.ReadBytes)
	counter("packed_bytes_total", "Bytes published in packs.", a.PackedBytes)
	counter("cache_hits_total", "Blocks found in the read cache.", a.CacheHits)
	counter("cache_misses_total", "Blocks read from storage.", a.CacheMisses)
	counter("damaged_reads_total", "Reads that met a damaged block.", a.DamagedReads)
	counter("collected_packs_total", "Packs that the collector removed.", a.CollectedPacks)
	counter("collection_freed_bytes_total", "Bytes that the collector freed.", a.FreedBytes)
	counter("collection_moved_bytes_total", "Live bytes that the collector moved.", a.MovedBytes)
	counter("scrubbed_bytes_total", "Bytes that the scrub verified.", a.ScrubbedBytes)
	gauge("journal_bytes", "What the next checkpoint, or a recovery, has to move.", a.JournalBytes)

	s, err := c.store.Stats()
	gauge("failed", "1 if the store has turned read-only or cannot read its totals.", oneIf(err != nil || s.Failure != ""))
	if err != nil {
		return
	}
	gauge("files", "Names of regular files, outside snapshots.", s.Files)
	gauge("logical_bytes", "The size of all files, outside snapshots.", s.LogicalBytes)
	gauge("snapshot_bytes", "The size of all files in snapshots.", s.SnapshotBytes)
	gauge("stored_bytes", "What the content takes in storage.", s.StoredBytes)
	gauge("dedup_saved_bytes", "What deduplication saves.", s.DedupSavedBytes)
	gauge("compression_saved_bytes", "What compression saves.", s.CompressionSavedBytes)
	gauge("garbage_bytes", "What collection can free.", s.GarbageBytes)
	gauge("blocks", "Blocks in use.", s.Blocks)
	gauge("packs", "Published packs.", s.Packs)
	gauge("damaged_packs", "Packs in which damage has been met.", s.DamagedPacks)
	gauge("metadata_damaged", "1 if the last scrub found damage in the metadata.", oneIf(s.MetadataDamage != ""))
	gauge("last_scrub_timestamp_seconds", "When the last scrub ended, or 0.", uint64(max(s.LastScrub.Unix(), 0)))
	gauge("last_metadata_copy_timestamp_seconds", "When the metadata was last copied among the packs, or 0.", uint64(max(s.LastMetadataCopy.Unix(), 0)))
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}
