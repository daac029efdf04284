package control

import (
	"context"
	"fmt"
	"io"
	"math"
	"path"
	"syscall"

	"github.com/qssfs/qssfs/internal/store"
)

// Check reads back every file with under 1 GiB of holes, and reports those that fail.
var Check = define("check", never, func(ctx context.Context, s Session, _ struct{}) (damaged []string, _ error) {
	s.Data = io.Discard
	for dirs := []string{"/"}; len(dirs) > 0; dirs = dirs[1:] {
		dir, err := s.Store.Resolve(dirs[0])
		for after, more := uint64(0), true; more && err == nil; {
			var page []store.DirEntry
			err = s.Store.List(dir.Ino, store.Listing{After: after, Before: math.MaxInt64, Limit: 1024}, func(e store.DirEntry, _ *store.Attr) bool {
				page, after = append(page, e), e.Position
				return true
			})
			more = len(page) > 0
			for _, e := range page {
				name := path.Join(dirs[0], e.Name)
				if e.Type == syscall.S_IFDIR {
					dirs = append(dirs, name)
				} else if attr, _ := s.Store.Stat(e.Ino); e.Type == syscall.S_IFREG && attr.Size <= attr.Allocated+1<<30 {
					if _, err := retrieve(ctx, s, name); err != nil && ctx.Err() == nil {
						damaged = append(damaged, fmt.Sprintf("%s: %v", name, err))
					}
				}
			}
		}
		if err != nil {
			damaged = append(damaged, fmt.Sprintf("%s: %v", dirs[0], err))
		}
	}
	return damaged, ctx.Err()
})
