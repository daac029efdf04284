package store

import (
	"errors"
	"syscall"
	"time"

	"github.com/qssfs/qssfs/meta"
)

// txn is one operation on the metadata. It hands out inodes to be changed at will,
// and from how they differ at the end it derives the counts and the totals.
type txn struct {
	*meta.Tx
	s      *Store
	now    meta.Time
	totals meta.Totals
	nodes  map[Ino]*node
	realms map[Ino]*realm
	counts counts

	orphaned []Ino
	changes  []Change // of names
}

// node is an inode that a txn may change.
type node struct {
	meta.Object
	ino    Ino
	before meta.Object // zero for a new one
	gone   bool
}

// update runs op as one operation, on behalf of the mount.
func (s *Store) update(op func(*txn) error) error {
	err := s.commit(op, nil)
	if err == nil {
		s.keepUp()
	}
	return err
}

// updateAndTell is update for any other front end: the mount hears what changed.
func (s *Store) updateAndTell(op func(*txn) error) error {
	var changes []Change
	if err := s.commit(op, func(t *txn) { changes = t.visibleChanges() }); err != nil {
		return err
	}
	s.tell(changes...)
	s.keepUp()
	return nil
}

// commit is update for callers that a checkpoint may be waiting for.
func (s *Store) commit(op func(*txn) error, done func(*txn)) error {
	if err := s.writable(); err != nil {
		return err
	}
	t := &s.txn
	err := s.db.Update(func(tx *meta.Tx) error {
		*t = txn{Tx: tx, s: s, now: meta.TimeOf(time.Now()), nodes: reused(t.nodes), realms: reused(t.realms)}
		if err := meta.Require(tx, meta.TotalsKey, &t.totals); err != nil {
			return err
		}
		before := t.totals
		if err := op(t); err != nil {
			return err
		}
		if err := t.finish(); err != nil {
			return err
		}
		if t.totals != before {
			tx.Put(meta.TotalsKey, &t.totals)
		}
		return nil
	}, func() {
		if t.committed(); done != nil {
			done(t)
		}
	})
	if _, ok := errors.AsType[*meta.WriteError](err); ok {
		return s.fail(err)
	}
	return err
}

// reused returns a map to use again. Clearing one costs its greatest size.
func reused[V any](m map[Ino]V) map[Ino]V {
	if m == nil || len(m) > 8 {
		return map[Ino]V{}
	}
	clear(m)
	return m
}

func (s *Store) writable() error {
	if s.readOnly {
		return refuse(syscall.EROFS, "the store is open for reading only")
	}
	if err := s.failed(); err != nil {
		return refuse(syscall.EROFS, "%v", err)
	}
	return nil
}

func objectKey(ino Ino) string { return meta.Key(meta.KindObject, ino) }

// loadObject reads an inode that a caller names by number, and that may be gone.
func loadObject(r meta.Reader, ino Ino, obj *meta.Object) error {
	found, err := meta.Load(r, objectKey(ino), obj)
	if err == nil && !found {
		return syscall.ESTALE
	}
	return err
}

// edit returns an inode that will be written back.
func (t *txn) edit(ino Ino) (*node, error) {
	if n := t.nodes[ino]; n != nil {
		return n, nil
	}
	n := &node{ino: ino}
	if err := loadObject(t, ino, &n.Object); err != nil {
		return nil, err
	}
	n.before = n.Object
	return t.track(n), nil
}

// create returns a new inode. It is an orphan until it is given a name.
func (t *txn) create(obj meta.Object) *node {
	n := &node{ino: t.totals.NextIno, Object: obj}
	t.totals.NextIno++
	return t.track(n)
}

func (t *txn) track(n *node) *node {
	t.nodes[n.ino] = n
	return n
}

// finish writes the inodes back, with all that follows from their changes.
func (t *txn) finish() error {
	for _, n := range t.nodes {
		if n.gone {
			n.Object = meta.Object{}
		}
		if err := errors.Join(t.account(&n.before, -1), t.account(&n.Object, +1)); err != nil {
			return err
		}
		t.counts.replace(n.before.Tree.Extents, n.Tree.Extents)
		t.writeNode(n)
	}
	if err := t.writeRealms(); err != nil {
		return err
	}
	if t.outdatesCopy() && !t.s.copier.outdated.Load() {
		if err := t.noteOutdated(); err != nil {
			return err
		}
	}
	return t.settleCounts()
}

func isOrphan(o *meta.Object) bool { return o.Mode != 0 && o.Nlink == 0 }

func (t *txn) writeNode(n *node) {
	n.Tree.Width = t.s.width
	switch key := objectKey(n.ino); {
	case n.gone:
		t.Delete(key)
	case n.before.Mode == 0:
		t.Insert(key, &n.Object)
	default:
		t.Put(key, &n.Object)
	}
	switch was, is := isOrphan(&n.before), isOrphan(&n.Object); {
	case is && !was:
		t.Insert(meta.Key(meta.KindOrphan, n.ino), &meta.Marker{})
		t.orphaned = append(t.orphaned, n.ino)
	case was && !is:
		t.Delete(meta.Key(meta.KindOrphan, n.ino))
	}
}

func add(total *uint64, sign int64, n uint64) { *total += uint64(sign) * n }

// account adds an inode to the totals, or takes it out.
func (t *txn) account(o *meta.Object, sign int64) error {
	if o.Mode != 0 {
		add(&t.totals.Inodes, sign, 1)
	}
	if !o.IsRegular() || o.Nlink == 0 {
		return nil
	}
	r, err := t.realm(o.Realm)
	if err != nil {
		return err
	}
	add(&r.Files, sign, o.Nlink)
	add(&r.Bytes, sign, o.Size)
	if r.Policy&meta.Frozen != 0 {
		add(&t.totals.SnapshotBytes, sign, o.Size)
	} else {
		add(&t.totals.Files, sign, o.Nlink)
		add(&t.totals.Bytes, sign, o.Size)
	}
	add(&t.totals.DataBytes, sign, o.DataBytes())
	add(&t.totals.InlineBytes, sign, uint64(len(o.Data)))
	return nil
}

// committed runs once the operation is in the journal, before the next one starts.
func (t *txn) committed() {
	s := t.s
	t.counts.committed()
	if s.holds.orphan(t.orphaned) || t.counts.deadPieces {
		s.chores.reap.kick()
	}
	if len(t.counts.thinned) > 0 {
		s.collector.note(time.Now(), t.counts.thinned...)
		s.chores.collect.kick()
	}
	if t.outdatesCopy() {
		s.copier.outdated.Store(true)
		s.chores.copy.kick()
	}
	s.chores.flush.kick()
	s.chores.quiet.kick()
}
