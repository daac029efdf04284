package control

import (
	"context"

	"github.com/qssfs/qssfs/internal/store"
)

func (o Output) verifying(done, total uint64) {
	o.Progress(Progress{Stage: "verifying", Done: int64(done), Total: int64(total), InBytes: true})
}

// Init creates a store. One that a daemon has needs nothing.
var Init = define("init", always, func(context.Context, Session, struct{}) (struct{}, error) {
	return struct{}{}, nil
}).whenClosed(func(_ context.Context, dir string, opt store.Options, _ Output, _ struct{}) (struct{}, error) {
	return struct{}{}, store.Init(dir, opt)
})

// Check verifies the whole store.
var Check = define("check", never, func(ctx context.Context, s Session, _ struct{}) (store.CheckReport, error) {
	return s.Store.Check(ctx, s.verifying)
}).whenClosed(func(ctx context.Context, dir string, opt store.Options, out Output, _ struct{}) (store.CheckReport, error) {
	return store.Check(ctx, dir, opt, out.verifying)
})

// Repair mends what can be mended, and checks the result.
var Repair = define("repair", always, func(ctx context.Context, s Session, _ struct{}) (store.RepairReport, error) {
	return s.Store.Repair(ctx, s.verifying)
}).whenClosed(func(ctx context.Context, dir string, opt store.Options, out Output, _ struct{}) (store.RepairReport, error) {
	return store.Repair(ctx, dir, opt, out.verifying)
})

// Collect gives back the room of all that was deleted.
var Collect = define("gc", always, func(ctx context.Context, s Session, _ struct{}) (store.CollectReport, error) {
	return s.Store.Collect(ctx, func(done, total uint64) {
		s.Progress(Progress{Stage: "collecting packs", Done: int64(done), Total: int64(total)})
	})
})
