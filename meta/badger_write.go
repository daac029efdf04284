package meta

import (
	"errors"
	"fmt"
	"iter"

	"github.com/dgraph-io/badger/v4"
	"github.com/tidwall/btree"
)

func (b *badgerBackend) Apply(changes iter.Seq2[string, []byte]) error {
	if len(b.levels()[0]) >= 4*badgerCrowded {
		b.tending.Lock()
		defer b.tending.Unlock()
	}
	b.writing.Lock()
	defer b.writing.Unlock()
	if b.failed != nil {
		return b.failed
	}
	defer func() {
		select {
		case b.applied <- struct{}{}:
		default:
		}
	}()
	var txn *badger.Txn
	var staged []change
	for key, value := range changes {
		if len(value) >= badgerMaxValue || key >= badgerStamp {
			return fmt.Errorf("cannot store %d bytes under the key %q", len(value), key)
		}
		err := badger.ErrTxnTooBig
		if txn != nil {
			err = b.stage(txn, key, value)
		}
		if errors.Is(err, badger.ErrTxnTooBig) {
			if err := b.commit(txn, staged); err != nil {
				return err
			}
			txn, staged = b.db.NewTransactionAt(b.version, true), staged[:0]
			err = errors.Join(txn.Set([]byte(badgerStamp), []byte{1}), b.stage(txn, key, value))
		}
		if err != nil {
			return err
		}
		staged = append(staged, change{key: key, value: value})
	}
	return b.commit(txn, staged)
}

func (b *badgerBackend) stage(txn *badger.Txn, key string, value []byte) error {
	if value == nil {
		b.deleted.Add(1)
		return txn.Delete([]byte(key))
	}
	return txn.Set([]byte(key), value)
}

func (b *badgerBackend) commit(txn *badger.Txn, changes []change) error {
	if txn == nil {
		return nil
	}
	var size int64 // in the log, at most
	for _, c := range changes {
		size += int64(len(c.key)+len(c.value)) + badgerEntryOverhead
	}
	if err := b.dir.claimLog(size); err != nil {
		return err
	}
	done, log := make(chan error, 1), b.dir.log
	err := txn.CommitAt(b.version+1, func(err error) { done <- err })
	if err == nil {
		err = b.awaitCommit(done)
	}
	if err == nil {
		err = b.dir.followLog(size)
	}
	if err == nil && b.dir.log != log {
		err = b.adoptFlushed()
	}
	if err != nil { // and whether it was committed is unknown
		b.failed = fmt.Errorf("committing to %s: %w", b.dir.Name(), err)
		return b.failed
	}
	b.version++
	for _, c := range changes {
		b.recent.Set(c.key, recentRow{c.value, b.version})
	}
	b.publish(b.view.levels, b.view.opening)
	return nil
}

// adoptFlushed lets the tables that Badger has made take the place of recent rows.
func (b *badgerBackend) adoptFlushed() error {
	if b.failed != nil {
		return nil
	}
	listed, err := b.dir.manifest()
	if err != nil {
		return err
	}
	levels, known := b.view.levels, b.view.opening.tables
	for _, t := range known {
		delete(listed, t.id)
	}
	flushed, err := b.dir.openTables(listed)
	if err != nil || len(listed) == 0 {
		return err
	}
	levels[0] = append(flushed[0], levels[0]...)
	if err := b.dir.checkVersions(levels); err != nil {
		flushed.all().close()
		return err
	}
	var rest btree.Map[string, recentRow]
	for key, row := range b.recent.Scan {
		if row.version > levels[0][0].newest {
			rest.Load(key, row)
		}
	}
	b.recent = rest
	b.publish(levels, b.view.opening)
	return nil
}
