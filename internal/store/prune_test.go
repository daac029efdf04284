package store

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestRetentionMeansWhatItDoesInRestic(t *testing.T) {
	zone := time.FixedZone("", 10*3600) // days differ from UTC's
	var list []Snapshot
	for i, at := range []string{
		"2020-11-02 08:00", "2020-11-02 12:00", "2020-12-27 23:00", // a Sunday
		"2020-12-31 12:00", "2021-01-03 09:00", "2021-01-03 11:00", // week 53
		"2021-01-04 01:00", "2021-01-20 12:00",
	} {
		created, _ := time.ParseInLocation("2006-01-02 15:04", at, zone)
		list = append(list, Snapshot{Name: string(rune('a' + i)), Created: created})
	}
	for rules, want := range map[Retention]string{
		{}: "abcdefgh", {Last: 2}: "gh", {Last: -1}: "abcdefgh",
		{Daily: 4}: "dfgh", {Daily: 6}: "bcdfgh", {Daily: 7}: "abcdfgh", {Daily: -1}: "abcdfgh",
		{Weekly: 4}: "cfgh", {Monthly: 3}: "bdh", {Monthly: 4}: "abdh",
		{Last: 1, Daily: 2, Monthly: 2}: "dgh",
	} {
		var kept strings.Builder
		for _, v := range rules.judge(list, time.Now()) {
			if v.Keep {
				kept.WriteString(v.Name)
			}
		}
		if kept.String() != want {
			t.Errorf("%+v keeps %s, want %s", rules, kept.String(), want)
		}
	}
}

func TestPruneTakesEachBucketByItself(t *testing.T) {
	r := newRig(t)
	for _, bucket := range []string{"a", "b"} {
		r.mkdir(bucket)
		for _, name := range []string{"3", "1", "2"} {
			r.snapshot(bucket, name)
		}
	}
	left := func(bucket string, keep Retention, dryRun bool) (paths []string) {
		_, err := r.Prune(t.Context(), bucket, keep, dryRun)
		r.must(err)
		list, err := r.Snapshots("")
		r.must(err)
		for _, s := range list {
			paths = append(paths, s.Bucket+s.Name)
		}
		return paths
	}
	_, err := r.Prune(t.Context(), "typo", Retention{Last: 1}, false)
	r.refused(syscall.ENOENT, err)
	_, err = r.Prune(t.Context(), "", Retention{Last: -2}, false)
	r.refused(syscall.EINVAL, err)
	for i, got := range [][]string{left("", Retention{}, false), left("", Retention{Last: 1}, true), left("a", Retention{Last: 2}, false), left("", Retention{Last: 1}, false)} {
		if want := []string{"a3 a1 a2 b3 b1 b2", "a3 a1 a2 b3 b1 b2", "a1 a2 b3 b1 b2", "a2 b2"}[i]; !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("pruning %d leaves %v, want %s", i, got, want)
		}
	}
}
