package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/qssfs/qssfs/internal/store"
)

// Status is what a store holds and what it has been doing.
type Status struct {
	store.Stats
	Activity store.Activity `json:"activity"`
}

// Stats reads the store's running totals.
var Stats = define("stats", never, func(_ context.Context, s Session, _ struct{}) (Status, error) {
	stats, err := s.Store.Stats()
	return Status{stats, s.Store.Activity()}, err
})

// Retrieve writes the file at a path to the output, and reports its size.
var Retrieve = define("retrieve", never, func(ctx context.Context, s Session, path string) (int64, error) {
	n, err := retrieve(ctx, s, path)
	if err != nil {
		return n, fmt.Errorf("cannot retrieve %s: %w", path, err)
	}
	return n, nil
})

func retrieve(ctx context.Context, s Session, path string) (done int64, err error) {
	attr, err := s.Store.Resolve(path)
	if err != nil {
		return 0, err
	}
	if kind := attr.Mode & syscall.S_IFMT; kind != syscall.S_IFREG && kind != syscall.S_IFDIR { // which has an errno that says so
		return 0, errors.New("it is not a regular file")
	}
	file, err := s.Store.OpenFile(attr.Ino)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size := int64(attr.Size)
	buf := make([]byte, min(size, 1<<20))
	for done < size {
		if err := ctx.Err(); err != nil {
			return done, err
		}
		piece := buf[:min(size-done, int64(len(buf)))]
		if n, err := file.ReadAt(piece, done); n < len(piece) {
			if errors.Is(err, io.EOF) {
				err = errors.New("it shrank while it was being read")
			}
			return done, err
		}
		if _, err := s.Data.Write(piece); err != nil {
			return done, err
		}
		done += int64(len(piece))
		s.Progress(Progress{Stage: "retrieving", Done: done, Total: size, InBytes: true})
	}
	return done, nil
}
