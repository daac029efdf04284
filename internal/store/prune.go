package store

import (
	"context"
	"slices"
	"syscall"
	"time"
)

// Retention says which snapshots to keep: the Last so many, and the newest of each of
// the last so many days, weeks and months that have one. One rule's word is enough.
// A count of -1 has no end.
type Retention struct {
	Last    int `json:"keep_last"`
	Daily   int `json:"keep_daily"`
	Weekly  int `json:"keep_weekly"`
	Monthly int `json:"keep_monthly"`
}

// Verdict is what pruning made of a snapshot.
type Verdict struct {
	Snapshot
	Keep    bool     `json:"keep"`
	Reasons []string `json:"reasons,omitempty"` // for keeping it
}

// Prune deletes the snapshots that a Retention does not keep, of a bucket or with no
// name of each bucket, unless dryRun is set. With no rule it keeps all. The verdicts
// come in the order of Snapshots; after an error they are those that were carried out.
func (s *Store) Prune(ctx context.Context, bucket string, keep Retention, dryRun bool) ([]Verdict, error) {
	if min(keep.Last, keep.Daily, keep.Weekly, keep.Monthly) < -1 {
		return nil, refuse(syscall.EINVAL, "a number of snapshots to keep cannot be negative, but for -1, which keeps all")
	}
	list, err := s.Snapshots(bucket)
	if err != nil {
		return nil, err
	}
	verdicts := []Verdict{}
	for len(list) > 0 {
		n := 1
		for n < len(list) && list[n].Bucket == list[0].Bucket {
			n++
		}
		verdicts, list = append(verdicts, keep.judge(list[:n], time.Now())...), list[n:]
	}
	if dryRun {
		return verdicts, nil
	}
	for i, v := range verdicts {
		if err = ctx.Err(); err == nil && !v.Keep {
			err = s.updateAndTell(func(t *txn) error {
				if _, root, err := findSnapshot(t, v.Bucket, v.Name); root != v.root || err != nil {
					return err // it has gone since, and its name may be another's
				}
				return t.deleteSnapshot(v.Bucket, v.Name)
			})
		}
		if err != nil {
			return verdicts[:i], err
		}
	}
	return verdicts, s.Sync()
}

// judge applies the rules to one bucket's snapshots, which come oldest first. Periods
// are those of the times' own zone, and weeks start on Monday. As in restic, a rule
// that has some of its count left at the end keeps the oldest snapshot too.
func (r Retention) judge(list []Snapshot, now time.Time) []Verdict {
	type period [2]int
	rules := []struct {
		name   string
		count  int
		period func(i int, t time.Time) period
	}{
		{"last", r.Last, func(i int, _ time.Time) period { return period{i} }},
		{"daily", r.Daily, func(_ int, t time.Time) period { return period{t.Year(), t.YearDay()} }},
		{"weekly", r.Weekly, func(_ int, t time.Time) period { year, week := t.ISOWeek(); return period{year, week} }},
		{"monthly", r.Monthly, func(_ int, t time.Time) period { return period{t.Year(), int(t.Month())} }},
	}
	verdicts := make([]Verdict, len(list))
	for _, rule := range rules {
		served := period{-1}
		for i, s := range slices.Backward(list) {
			if rule.count == 0 {
				break
			}
			reason := rule.name
			if p := rule.period(i, s.Created); p != served {
				served = p
			} else if reason = "oldest " + reason; i > 0 {
				continue
			}
			verdicts[i].Reasons, rule.count = append(verdicts[i].Reasons, reason), rule.count-1
		}
	}
	for i, s := range list {
		v := &verdicts[i]
		if r == (Retention{}) {
			v.Reasons = append(v.Reasons, "no rule was given")
		}
		if now.Before(s.KeepUntil) {
			v.Reasons = append(v.Reasons, "kept until "+s.KeepUntil.Format(time.DateTime))
		}
		v.Snapshot, v.Keep = s, len(v.Reasons) > 0
	}
	return verdicts
}
