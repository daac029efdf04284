package store

import (
	"github.com/tidwall/btree"

	"github.com/qssfs/qssfs/cas"
	"github.com/qssfs/qssfs/meta"
)

// patch is a writer's batches, ready to be committed.
type patch struct {
	edits  []edit // in order and apart
	stored map[cas.BlockID]*pin
	notes  []cas.Note
}

// patch waits for the marked batches, and for their new blocks to reach the host.
func (q *queue) patch() (p patch, err error) {
	var unnamed map[cas.BlockID]*pin
	var all []edit
	for _, b := range q.batches[:q.marked] {
		b.done.Wait()
		for i, pinned := range b.pins {
			if pinned.resolved.Wait(); pinned.err != nil {
				return p, pinned.err
			}
			if pinned.unnamed.Load() {
				if unnamed == nil {
					unnamed, p.stored = map[cas.BlockID]*pin{}, map[cas.BlockID]*pin{}
				}
				unnamed[b.ids[i]] = pinned
			}
		}
		all = append(all, b.edits...)
	}
	p.edits = flatten(all)
	var refs []cas.Ref
	for i := range p.edits {
		if id := p.edits[i].Block; unnamed[id] != nil && p.stored[id] == nil {
			p.stored[id], refs = unnamed[id], append(refs, unnamed[id].ref)
		}
	}
	if len(refs) > 0 {
		p.notes, err = q.s.notes(refs)
	}
	return p, err
}

// flatten lays each edit over the ones before it, and returns what shows.
func flatten(edits []edit) []edit {
	ordered := true
	for i := 1; ordered && i < len(edits); i++ {
		ordered = edits[i-1].end() <= edits[i].at
	}
	if ordered {
		return edits
	}
	var shown btree.Map[uint64, edit]
	var covered []edit
	for _, e := range edits {
		covered = covered[:0]
		shown.Descend(e.end()-1, func(_ uint64, old edit) bool {
			if old.end() > e.at {
				covered = append(covered, old)
			}
			return old.at > e.at
		})
		for _, old := range covered {
			if old.at < e.at {
				shown.Set(old.at, edit{old.at, trim(old.Extent, 0, e.at-old.at)})
			} else {
				shown.Delete(old.at)
			}
			if old.end() > e.end() {
				shown.Set(e.end(), edit{e.end(), trim(old.Extent, e.end()-old.at, old.end()-e.end())})
			}
		}
		shown.Set(e.at, e)
	}
	return shown.Values()
}

// end returns where the last edit ends.
func (p patch) end() uint64 {
	if len(p.edits) == 0 {
		return 0
	}
	return p.edits[len(p.edits)-1].end()
}

// applyPatch is splice for edits that a writer made. An operation applies at most one.
func (t *txn) applyPatch(root meta.Extents, p patch, size uint64) (meta.Extents, error) {
	t.Note(p.notes)
	t.counts.stored = p.stored
	return t.splice(root, p.edits, size)
}

// setTree makes root a file's content.
func (n *node) setTree(root meta.Extents) {
	if n.Size, _ = root.Sum(); n.Size == 0 {
		n.setInline(nil)
		return
	}
	if n.Type == meta.Inline {
		n.Type = meta.Single
	}
	n.Data, n.Tree.Extents = nil, root
}

// setInline makes data a file's content.
func (n *node) setInline(data []byte) {
	n.Type, n.Size, n.Data, n.Parts, n.Tree = meta.Inline, uint64(len(data)), data, 0, meta.Tree{}
}

// modified notes that a file's content has changed.
func (n *node) modified(mtime, ctime meta.Time) {
	if n.Type == meta.Multipart {
		n.Type, n.Parts = meta.Single, 0
	}
	n.Mtime, n.Ctime, n.HasMD5, n.MD5 = mtime, ctime, false, cas.ContentHash{}
	n.Serial++
}

// inlineLimit is the size of the largest file that lives in its record.
func (s *Store) inlineLimit() uint64 {
	return uint64(max(s.cfg.InlineMetadataSize-meta.InlineOverhead, 0))
}
