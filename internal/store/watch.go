package store

// Change is something that the mount did not do itself, and may have cached: an
// inode's attributes, or with a Name that entry of a directory.
type Change struct {
	Ino  Ino
	Name string
}

// Watch has changed called for each Change to an inode that is held, before the
// operation that made it returns, and with none of the metadata's locks held. Nil
// ends that.
func (s *Store) Watch(changed func(Change)) {
	if changed == nil {
		s.watcher.Store(nil)
	} else {
		s.watcher.Store(&changed)
	}
}

func (t *txn) visibleChanges() []Change {
	if t.s.watcher.Load() == nil {
		return nil
	}
	changes := t.changes
	for ino := range t.nodes {
		changes = append(changes, Change{Ino: ino})
	}
	return changes
}

func (s *Store) tell(changes ...Change) {
	changed := s.watcher.Load()
	for i, c := range changes {
		if changed != nil && (i == 0 || c != changes[i-1]) && (c.Ino == Root || s.holds.has(c.Ino)) {
			(*changed)(c)
		}
	}
}
