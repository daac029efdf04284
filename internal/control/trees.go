package control

import (
	"context"
	"time"

	"github.com/qssfs/qssfs/internal/store"
)

// SnapshotArgs names a snapshot.
type SnapshotArgs struct {
	Bucket, Name string
	KeepUntil    time.Time
}

// PruneArgs says what to prune: one bucket, or with no name each.
type PruneArgs struct {
	Bucket string
	Keep   store.Retention
	DryRun bool
}

// CloneArgs is two paths in one store.
type CloneArgs struct{ From, To string }

func (s Session) copying(c store.Copied) {
	s.Progress(Progress{Stage: "copying entries", Done: int64(c.Entries)})
}

// The commands on snapshots and trees, each one call to the engine.
var (
	CreateSnapshot = define("snapshot create", always, func(ctx context.Context, s Session, a SnapshotArgs) (store.Snapshot, error) {
		return s.Store.CreateSnapshot(ctx, a.Bucket, store.SnapshotOptions{Name: a.Name, KeepUntil: a.KeepUntil, Progress: s.copying})
	})
	ListSnapshots = define("snapshot list", never, func(_ context.Context, s Session, bucket string) ([]store.Snapshot, error) {
		return s.Store.Snapshots(bucket)
	})
	DeleteSnapshot = define("snapshot delete", always, func(_ context.Context, s Session, a SnapshotArgs) (struct{}, error) {
		return struct{}{}, s.Store.DeleteSnapshot(a.Bucket, a.Name)
	})
	Prune = define("snapshot prune", func(a PruneArgs) bool { return !a.DryRun }, func(ctx context.Context, s Session, a PruneArgs) ([]store.Verdict, error) {
		return s.Store.Prune(ctx, a.Bucket, a.Keep, a.DryRun)
	})
	Clone = define("clone", always, func(ctx context.Context, s Session, a CloneArgs) (store.Copied, error) {
		return s.Store.Clone(ctx, a.From, a.To, s.copying)
	})
	Usage = define("du", never, func(ctx context.Context, s Session, path string) (store.Usage, error) {
		return s.Store.Usage(ctx, path, func(entries uint64) { s.Progress(Progress{Stage: "measuring entries", Done: int64(entries)}) })
	})
)
