package store

import (
	"context"
	"syscall"

	"github.com/qssfs/qssfs/meta"
)

// Rules are what an administrator sets on a bucket. The store enforces WriteOnce,
// Locked and MaxSize, and keeps the others for the RESP server.
type Rules struct {
	WriteOnce   bool   // nothing is overwritten, renamed or deleted
	Locked      bool   // nothing changes
	MaxSize     uint64 // of the files' sizes together; zero for no limit
	Public      bool
	ContentKeys bool
	Password    []byte // hashed; empty for none
}

func (r *Rules) flags() map[meta.Policy]*bool {
	return map[meta.Policy]*bool{meta.WriteOnce: &r.WriteOnce, meta.Locked: &r.Locked, meta.Public: &r.Public, meta.ContentKeys: &r.ContentKeys}
}

func rulesOf(b *meta.Bucket) Rules {
	has := func(p meta.Policy) bool { return b.Policy&p != 0 }
	return Rules{
		WriteOnce: has(meta.WriteOnce), Locked: has(meta.Locked), MaxSize: b.MaxSize,
		Public: has(meta.Public), ContentKeys: has(meta.ContentKeys), Password: b.Password,
	}
}

// BucketInfo is a bucket's rules and totals.
type BucketInfo struct {
	Rules
	Root Ino
	// Counted says that Files and Bytes are kept, as they are from the first rule on.
	Counted      bool
	Files, Bytes uint64
}

// BucketInfo describes a bucket.
func (s *Store) BucketInfo(name string) (info BucketInfo, err error) {
	err = s.db.View(func(r meta.Reader) error {
		root, err := findBucket(r, name)
		if err != nil {
			return err
		}
		rm, err := loadRealm(r, root)
		info = BucketInfo{rulesOf(&rm.Bucket), root, rm.exists && !rm.adopting(), rm.Files, rm.Bytes}
		return err
	})
	return info, err
}

// CreateRuledBucket is CreateBucket for one that can be given rules at no cost.
func (s *Store) CreateRuledBucket(name string) error {
	if err := s.space.claim(operationBytes); err != nil {
		return err
	}
	return s.updateAndTell(func(t *txn) error {
		root, err := t.createBucket(name)
		if err != nil {
			return err
		}
		return t.foundRealm(root, meta.Bucket{Ctime: t.now.Sec, Name: name})
	})
}

// SetRules changes a bucket's rules. They bind every write that is accepted after it
// returns, to open files too, and are durable after Sync. The first rule of a plain
// directory takes a pass over all that is in it. change must not call the store.
func (s *Store) SetRules(ctx context.Context, bucket string, change func(*Rules)) error {
	root, err := s.adopt(ctx, bucket)
	if err != nil {
		return err
	}
	return s.stilled(func() error {
		return s.update(func(t *txn) error {
			if err := t.stillBucket(bucket, root); err != nil {
				return err
			}
			r, err := t.realm(root)
			if err != nil {
				return err
			}
			rules := rulesOf(&r.Bucket)
			change(&rules)
			r.Policy, r.MaxSize, r.Password, r.changed = 0, rules.MaxSize, rules.Password, true
			for flag, on := range rules.flags() {
				if *on {
					r.Policy |= flag
				}
			}
			return nil
		})
	})
}

func (t *txn) stillBucket(name string, root Ino) error {
	now, err := findBucket(t, name)
	if err == nil && now != root {
		return refuse(syscall.ESTALE, "bucket %q was replaced meanwhile", name)
	}
	return err
}
