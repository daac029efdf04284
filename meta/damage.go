package meta

// GapError is damage that hides only some keys. Those past them can be read.
type GapError struct {
	Keys Range
	Err  error
}

func (e *GapError) Error() string { return e.Err.Error() }
func (e *GapError) Unwrap() error { return e.Err }

// JournalError is damage to a part of the journal that had been flushed.
type JournalError struct {
	Whole, Flushed uint64 // the last record that can be replayed, and the last there was
	Err            error
}

func (e *JournalError) Error() string { return e.Err.Error() }
func (e *JournalError) Unwrap() error { return e.Err }
