package store

import (
	"time"

	"github.com/qssfs/qssfs/meta"
)

const (
	// uploadLifetime is how long after its start an upload is aborted.
	uploadLifetime = 7 * 24 * time.Hour
	reapParts      = 32
)

// expireUploadsInBackground sleeps until the oldest upload is due. Nothing need wake
// it: an upload that starts meanwhile is due later than that.
func (s *Store) expireUploadsInBackground() {
	for {
		wait, err := s.expireUploads(time.Now())
		if err != nil && s.ctx.Err() == nil {
			s.log.Error("cannot abort old uploads", "cause", err)
			wait = time.Hour
		}
		select {
		case <-s.ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

// expireUploads aborts the uploads that are due, and returns how long the next has left.
func (s *Store) expireUploads(now time.Time) (time.Duration, error) {
	for after := uint64(0); s.ctx.Err() == nil; {
		var oldest DirEntry
		var upload meta.Object
		err := s.db.View(func(r meta.Reader) error {
			page, err := listPage(r, uploadsIno, after, endOfListing, 1)
			if err != nil || len(page) == 0 {
				return err
			}
			oldest = page[0]
			return meta.Require(r, objectKey(oldest.Ino), &upload)
		})
		if err != nil || oldest.Ino == 0 {
			return uploadLifetime, err
		}
		if left := upload.Btime.Time().Add(uploadLifetime).Sub(now); left > 0 {
			return left, nil
		}
		if err := s.dropUpload(oldest.Name); err != nil {
			return 0, err
		}
		after = oldest.Position
	}
	return 0, s.ctx.Err()
}

// reapUpload is one step in taking an ended upload apart. The last one destroys it.
func (t *txn) reapUpload(ino Ino) error {
	if there, err := t.Get(objectKey(ino)); there == nil || err != nil {
		return err // another reaper has finished
	}
	taken := 0
	err := meta.Each(t, meta.Under(meta.KindPart, ino), func(key string, part *meta.Part) bool {
		t.deletePart(key, part)
		taken++
		return taken < reapParts
	})
	if err != nil || taken == reapParts {
		return err
	}
	return t.destroy(ino)
}
