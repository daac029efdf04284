package meta

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"slices"

	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/dgraph-io/badger/v4/y"
)

const (
	// badgerBaseLevel is the size of the first level in use. Each is a tenth of the next.
	badgerBaseLevel = 32 << 20
	// badgerRound is how much a merge writes before it frees what that replaces.
	badgerRound = 256 << 20
)

// badgerMerge does the work of Badger's compactors, which silently drop the keys after
// a block that they cannot read, and those of a table that they cannot create. It
// writes drafts beside the open database, which a failure leaves as it was.
type badgerMerge struct {
	dir       *badgerDir
	levels    badgerLevels // as they will be
	tableSize int64
	drafts    badgerRun
	replaced  badgerRun
}

func newBadgerMerge(dir *badgerDir, levels badgerLevels) *badgerMerge {
	// Badger holds a descriptor for each table.
	return &badgerMerge{dir: dir, levels: levels, tableSize: max(2<<20, levels.all().size()/1024)}
}

// share returns what a level holds when the tree is in shape.
func (m *badgerMerge) share(level int) int64 {
	return m.levels[badgerLastLevel].size() / int64(math.Pow10(badgerLastLevel-level))
}

// pushTop merges level 0 into the first level that is in use, or ought to be.
func (m *badgerMerge) pushTop(ctx context.Context) error {
	into := 1
	for into < badgerLastLevel && len(m.levels[into]) == 0 && m.share(into) <= badgerBaseLevel/10 {
		into++
	}
	if len(m.levels[0]) == 0 {
		return nil
	}
	return m.push(ctx, m.levels[0], 0, into)
}

// pushExcess moves down what the other levels hold beyond their shares, or all that
// they hold. It reports whether one round was enough.
func (m *badgerMerge) pushExcess(ctx context.Context, all bool) (done bool, err error) {
	for level := 1; level < badgerLastLevel; level++ {
		for m.levels[level].size() > max(m.share(level), badgerBaseLevel) || all && len(m.levels[level]) > 0 {
			if m.drafts.size() > max(badgerRound, 64*m.tableSize) {
				return false, nil
			}
			cost := func(t *badgerTable) float64 {
				return float64(m.levels[level+1].spanning(t.first, t.last).size()) / float64(t.size)
			}
			cheapest := slices.MinFunc(m.levels[level], func(a, b *badgerTable) int { return cmp.Compare(cost(a), cost(b)) })
			if err := m.push(ctx, badgerRun{cheapest}, level, level+1); err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

// push merges tables, newest first, with those that they overlap in a lower level.
func (m *badgerMerge) push(ctx context.Context, upper badgerRun, from, into int) error {
	var cursors []badgerCursor
	first, last := badgerEnd, ""
	for _, t := range upper {
		cursors = append(cursors, &runCursor{tables: badgerRun{t}})
		first, last = min(first, t.first), max(last, t.last)
	}
	lower, before := m.levels[into].spanning(first, last), len(m.drafts)
	if err := m.write(ctx, append(cursors, &runCursor{tables: lower}), into == badgerLastLevel); err != nil {
		return err
	}
	m.replaced = append(append(m.replaced, upper...), lower...)
	m.levels[from] = without(m.levels[from], upper)
	m.levels[into] = append(without(m.levels[into], lower), m.drafts[before:]...)
	slices.SortFunc(m.levels[into], byFirstKey)
	return nil
}

func without(run, some badgerRun) badgerRun {
	return slices.DeleteFunc(slices.Clone(run), func(t *badgerTable) bool { return slices.Contains(some, t) })
}

func (m *badgerMerge) write(ctx context.Context, cursors []badgerCursor, dropDeleted bool) error {
	var builder *table.Builder
	var failure error
	finish := func() {
		if builder == nil {
			return
		}
		draft, err := m.dir.writeDraft(len(m.drafts), builder.Finish())
		if err == nil {
			m.drafts = append(m.drafts, draft)
		}
		builder.Close()
		builder, failure = nil, cmp.Or(err, ctx.Err())
	}
	err := mergeRows(cursors, Range{"", badgerEnd}, func(row badgerRow) bool {
		stored := y.ValueStruct{Value: row.value}
		if row.value == nil {
			if stored.Meta = badgerDeleted; dropDeleted {
				return true
			}
		}
		if builder == nil {
			builder = table.NewTableBuilder(table.Options{
				TableSize: uint64(m.tableSize), BlockSize: 4 << 10, BloomFalsePositive: 0.01, Compression: options.Snappy,
			})
		}
		if builder.Add(y.KeyWithTs([]byte(row.key), row.version), stored, 0); builder.ReachedCapacity() {
			finish()
		}
		return failure == nil
	})
	finish()
	return cmp.Or(err, failure)
}

// install puts the drafts in the place of what they replace, while Badger is closed.
// The new manifest decides: as Badger opens, it unlinks the tables that it does not list.
func (m *badgerMerge) install() error {
	listed, err := m.dir.manifest()
	files, listErr := m.dir.list()
	if err = errors.Join(err, listErr); err != nil {
		return err
	}
	for _, t := range without(m.replaced, m.drafts) {
		delete(listed, t.id)
	}
	id := slices.Max(append(files.tables, 0))
	for level, run := range m.levels {
		for _, t := range run {
			if slices.Contains(m.drafts, t) {
				id++
				listed[id], err = level, errors.Join(err, os.Rename(t.path, m.dir.tablePath(id)))
			}
		}
	}
	if err != nil {
		return err
	}
	return m.dir.writeManifest(listed)
}

func (m *badgerMerge) close() error {
	m.drafts.close()
	return m.dir.removeDrafts()
}
