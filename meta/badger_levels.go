package meta

import (
	"cmp"
	"slices"
	"sort"
)

const badgerLastLevel = 6

// badgerRun is tables that do not overlap, in order of key.
type badgerRun []*badgerTable

// spanning returns the tables that may hold a key from first through last.
func (r badgerRun) spanning(first, last string) badgerRun {
	r = r[sort.Search(len(r), func(i int) bool { return r[i].last >= first }):]
	return r[:sort.Search(len(r), func(i int) bool { return r[i].first > last })]
}

func (r badgerRun) size() (bytes int64) {
	for _, t := range r {
		bytes += t.size
	}
	return bytes
}

func (r badgerRun) newest() (version uint64) {
	for _, t := range r {
		version = max(version, t.newest)
	}
	return version
}

func (r badgerRun) close() {
	for _, t := range r {
		t.close()
	}
}

// badgerLevels is a database's tables, from the newest data to the oldest. Each
// level is a run, except that in level 0 each table is one.
type badgerLevels [badgerLastLevel + 1]badgerRun

func byFirstKey(a, b *badgerTable) int  { return cmp.Compare(a.first, b.first) }
func newestFirst(a, b *badgerTable) int { return cmp.Compare(b.newest, a.newest) }

func (l badgerLevels) runs() []badgerRun {
	runs := append(slices.Collect(slices.Chunk(l[0], 1)), l[1:]...)
	return slices.DeleteFunc(runs, func(r badgerRun) bool { return len(r) == 0 })
}

func (l badgerLevels) all() badgerRun { return slices.Concat(l[:]...) }

// missingVersion returns the first transaction that a later one outlived, or zero.
// Badger ends a log at its first bad entry, and goes on to the next log.
func (l badgerLevels) missingVersion() uint64 {
	next := slices.Concat(l[1:]...).newest() + 1
	for _, t := range slices.Backward(l[0]) {
		if t.oldest > next {
			return next
		}
		next = max(next, t.newest+1)
	}
	return 0
}
