package resp

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/qssfs/qssfs/internal/store"
)

const hashOfNothing = "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262"

func TestCommandsAnswerInBothProtocols(t *testing.T) {
	for _, protocol := range []int{2, 3} {
		c := newRig(t).connect(redis.Options{Password: adminPassword, Protocol: protocol, ClientName: "test"})
		c.expect(`PING => PONG
			ECHO hi => hi
			GET k => nil
			DBSIZE => 0
			SCAN => -No more data
			NSLIST => []
			SET k v XX => nil
			SET k v NX => OK
			SET k other NX => nil
			set k value => OK
			SET k v EX 5 => -ERR keys do not expire
			SET k v NX XX => -ERR syntax
			SET k => -ERR wrong number
			MGET k none k => [value <nil> value]
			EXISTS k none k => 2
			LENGTH k => 5
			LENGTH none => nil
			KEYTIME none => nil
			CHECK k => 1
			CHECK none => 0
			SET j v => OK
			DBSIZE => 2
			DEL k none k => 1
			FLUSH => OK
			DBSIZE => 0
			NSLIST => [default]
			SCAN x => -Invalid key format
			INCR k => -ERR unknown command`)
		if got := c.say("CSET", ""); got != hashOfNothing || c.say("GET", got) != "" {
			t.Errorf("the empty value has the key %s", got)
		}
		set, err := c.Do(t.Context(), "KEYTIME", hashOfNothing).Int64()
		if now := c.Time(t.Context()).Val(); err != nil || now.Sub(time.Unix(set, 0)).Abs() > time.Minute {
			t.Errorf("at %v the key's time is %d, %v", now, set, err)
		}
	}
}

// walk returns the keys that SCAN or RSCAN meets.
func (c conn) walk(command string) (keys []string) {
	c.t.Helper()
	for args := []any{command}; ; {
		reply, err := c.Do(c.t.Context(), args...).Slice()
		if err != nil && err.Error() == "No more data" {
			return keys
		}
		must(c.t, err)
		for _, item := range reply[1].([]any) {
			keys = append(keys, item.([]any)[0].(string))
		}
		args = []any{command, reply[0]}
	}
}

func TestAnyKeyAndValueComeBack(t *testing.T) {
	r := newRig(t)
	keys := []string{"", ".", "..", "../x", "a/b", "a%2Fb", "\x00\r\n", strings.Repeat("/", 255), random(0, maxKey)}
	sizes := []int{0, 1, 400, 4096, 64 << 10, 512<<10 + 1, 1 << 20, 1<<20 + 1, 5 << 20}
	for i, key := range keys {
		must(t, r.admin.Set(t.Context(), key, random(byte(i), sizes[i]), 0).Err())
	}
	r.close()
	r.start()
	for i, value := range r.admin.MGet(t.Context(), keys...).Val() {
		if value != random(byte(i), sizes[i]) {
			t.Errorf("%.20q has the wrong value", keys[i])
		}
	}
	if got := r.admin.walk("SCAN"); !slices.Equal(got, keys) {
		t.Errorf("the keys are %.20q", got)
	}
	if got := r.admin.say("SET", random(0, maxKey+1), "v"); got != "-"+string(errLongKey) {
		t.Error(got)
	}
}

func TestScansMeetEachKeyOnceAcrossGaps(t *testing.T) {
	r := newRig(t)
	var want []string
	_, err := r.admin.Pipelined(t.Context(), func(p redis.Pipeliner) error {
		for i := range 6000 {
			key := fmt.Sprint(i)
			if p.Set(t.Context(), key, "v", 0); i == 7 || i > 1500 && i < 2500 || i > 2500 && i < 4000 && i%9 == 0 {
				want = append(want, key)
			} else {
				p.Del(t.Context(), key)
			}
		}
		return p.Set(t.Context(), "7", "again", 0).Err()
	})
	must(t, err)
	content := r.store.NewContent()
	_, err = r.store.Put(defaultNamespace, "not/a/key", content, store.PutOptions{})
	must(t, err)
	must(t, content.Close())

	backwards := r.admin.walk("RSCAN")
	if slices.Reverse(backwards); !slices.Equal(r.admin.walk("SCAN"), want) || !slices.Equal(backwards, want) {
		t.Errorf("want %d keys; RSCAN met %d", len(want), len(backwards))
	}
	r.admin.expect(fmt.Sprint("DBSIZE => ", len(want), "\nFLUSH => OK\nRSCAN => -No more data\nGET not => nil"))
	_, err = r.store.StatObject(defaultNamespace, "not/a/key")
	must(t, err)
}

func TestCheckFindsRotThatReadsDoNotLookFor(t *testing.T) {
	r := newRig(t)
	value := random(1, 100<<10)
	must(t, r.admin.Set(t.Context(), "k", value, 0).Err())
	r.close()
	r.start()
	r.admin.expect("CHECK k => 1")
	must(t, r.admin.Get(t.Context(), "k").Err()) // into the cache
	must(t, filepath.Walk(filepath.Join(r.path, "packs"), func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.Size() < int64(len(value)) {
			return err
		}
		data, err := os.ReadFile(path)
		must(t, err)
		data[5000] ^= 1
		return os.WriteFile(path, data, 0o600)
	}))
	r.admin.expect("CHECK k => 0")
	must(t, r.admin.Set(t.Context(), "k", value, 0).Err())
	r.admin.expect("CHECK k => 1")
}

func TestNamespaceRulesHold(t *testing.T) {
	r := newRig(t)
	r.admin.expect(`NSNEW n => OK
		NSNEW n => -ERR the namespace exists
		NSNEW _n => -ERR
		NSNEW a/b => -ERR
		NSSET none worm 1 => -ERR there is no such bucket
		SELECT none => -ERR there is no such bucket
		SELECT n => OK
		NSSET n worm maybe => -ERR worm takes
		NSSET n max_size -1 => -ERR max_size takes
		NSSET n colour red => -ERR unknown property
		NSSET n max_size 5 => OK
		SET k 123456 => -ERR bucket "n" would pass its limit
		SET k 12345 => OK
		NSSET n lock 1 => OK
		SET k 1 => -ERR bucket "n" is locked
		NSSET n lock 0 => OK
		NSSET n worm 1 => OK
		SET k 1 => -ERR bucket "n" is write-once
		DEL k => -ERR bucket "n" is write-once
		FLUSH => -ERR bucket "n" is write-once
		NSSET n key_mode cas => OK
		SET j 1 => -ERR the namespace takes only CSET
		GET k => 12345`)
	for range 2 {
		if got := r.admin.say("CSET", ""); got != hashOfNothing {
			t.Error(got)
		}
	}
	const want = "# namespace\nname: n\nentries: 2\npublic: no\npassword: no\ndata_size_bytes: 5\ndata_size_mb: 0.00\n" +
		"data_limits_bytes: 5\nmode: cas\nworm: yes\nlocked: no\n"
	if got := r.admin.say("NSINFO", "n"); got != want {
		t.Error(got)
	}
	r.admin.expect("SELECT default => OK\nSET " + hashOfNothing + " impostor => OK\nNSSET default worm 1 => OK")
	if got := r.admin.say("CSET", ""); !strings.Contains(got, "write-once") {
		t.Errorf("over another value under its name, CSET says %s", got)
	}
}
