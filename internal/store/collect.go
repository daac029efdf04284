package store

func (s *Store) collectInBackground() {}
