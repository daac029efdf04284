package soak_test

import (
	"encoding/binary"
	"errors"
	"maps"
	"path/filepath"
	"time"

	"github.com/qssfs/qssfs/internal/codec"
	"github.com/qssfs/qssfs/meta"
	"github.com/qssfs/qssfs/tests/rig"
)

// scrubStarts is well past the minute that a daemon waits before it scrubs.
const scrubStarts = 100 * time.Second

// makeScrubDue notes in an unmounted store that each pack was last read long ago.
func (s *soak) makeScrubDue() {
	db, err := meta.OpenBadger(filepath.Join(s.Store, "db"), meta.BadgerOptions{Sync: true})
	rig.Must(s.t, err)
	aged, uses := map[string][]byte{}, meta.All(meta.KindPackUse)
	var bad error
	err = db.Scan(uses.From, uses.To, func(key string, stored []byte) bool {
		var use meta.PackUse
		bad = codec.Decode(stored[:len(stored)-4], &use)
		use.Verified = time.Now().AddDate(-1, 0, 0).UnixNano()
		value := codec.Append(nil, &use)
		aged[key] = binary.LittleEndian.AppendUint32(value, codec.Checksum(0, append([]byte(key), value...)))
		return bad == nil
	})
	if err = errors.Join(err, bad); err == nil {
		err = db.Apply(maps.All(aged))
	}
	rig.Must(s.t, errors.Join(err, db.Close()))
}
