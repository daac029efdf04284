package meta

import (
	"hash/maphash"
	"sync"

	"github.com/jackc/pgx/v5"
)

// blockFilter is a Bloom filter over block keys, so that new data costs no query.
// It goes by the start of a key, which is all that loading it has to fetch.
type blockFilter struct {
	seed maphash.Seed

	mu     sync.Mutex
	words  []uint64
	loaded string // it speaks for the keys before this
}

const filterKeyBytes = 9

func isBlockKey(key string) bool { return key != "" && key[0] == byte(KindBlock) }

func newBlockFilter(bytes int64) *blockFilter {
	return &blockFilter{seed: maphash.MakeSeed(), words: make([]uint64, max(bytes/8, 1024))}
}

// place returns a key's word, and its four bits there.
func (f *blockFilter) place(key string) (*uint64, uint64) {
	h := maphash.String(f.seed, key[:min(len(key), filterKeyBytes)])
	return &f.words[h>>24%uint64(len(f.words))], 1<<(h&63) | 1<<(h>>6&63) | 1<<(h>>12&63) | 1<<(h>>18&63)
}

func (f *blockFilter) add(key string) {
	if isBlockKey(key) {
		word, bits := f.place(key)
		f.mu.Lock()
		defer f.mu.Unlock()
		*word |= bits
	}
}

// lacks reports whether key is surely a block that is not stored.
func (f *blockFilter) lacks(key string) bool {
	if f == nil || !isBlockKey(key) {
		return false
	}
	word, bits := f.place(key)
	f.mu.Lock()
	defer f.mu.Unlock()
	return key < f.loaded && *word&bits != bits
}

// load adds the stored keys in order. It stops at an error, or when the filter has
// as many keys as it can tell apart; the rest are then looked up in batches.
func (f *blockFilter) load(send pgSend) {
	const page = 1 << 15
	blocks := All(KindBlock)
	for from, total := blocks.From, 0; from < blocks.To && total < 16*len(f.words); total += page {
		var rows int
		var last string
		err := send(func(batch *pgx.Batch) {
			rows = 0
			batch.Queue(`SELECT substring(key FOR $4::int), NULL::bytea FROM qssfs_rows WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3`,
				[]byte(from), []byte(blocks.To), page, filterKeyBytes).Query(eachRow(func(row pgRow) {
				f.add(row.key)
				rows, last = rows+1, row.key
			}))
		})
		if err != nil {
			return
		}
		if from = last; rows < page {
			from = blocks.To
		}
		f.mu.Lock()
		f.loaded = from
		f.mu.Unlock()
	}
}
