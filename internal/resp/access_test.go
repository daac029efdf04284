package resp

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/qssfs/qssfs/internal/store"
)

// These touch no namespace, or check for themselves.
var openCommands = []string{"ping", "echo", "time", "quit", "hello", "client", "command", "auth", "select", "nslist", "multi", "exec", "discard"}

var readCommands = []string{"get", "mget", "exists", "length", "keytime", "check", "dbsize", "scan", "scanx", "rscan", "nsinfo"}

// requireOnly tries every command, and demands a refusal of all but the allowed.
func (c conn) requireOnly(allowed ...string) {
	c.t.Helper()
	for name, cmd := range commands {
		if slices.Contains(openCommands, name) {
			continue
		}
		args := []any{name}
		for range cmd.least + min(cmd.value, 1) {
			args = append(args, defaultNamespace)
		}
		got := c.say(args...)
		if refused := strings.HasPrefix(got, "-NOAUTH") || strings.HasPrefix(got, "-NOPERM"); refused == slices.Contains(allowed, name) {
			c.t.Errorf("%s: %s", name, got)
		}
	}
}

func TestWrongAndMissingPasswordsAreRefusedForEveryCommand(t *testing.T) {
	r := newRig(t)
	c := r.connect(redis.Options{})
	c.requireOnly()
	r.admin.expect("NSLIST => []\nSET k v => OK\nNSNEW closed => OK")
	c.requireOnly()
	r.admin.expect("NSSET default password secret => OK")
	c.expect(`AUTH secret => -WRONGPASS
		HELLO 3 AUTH default secret => -WRONGPASS
		SELECT default => -WRONGPASS
		SELECT default Secret => -WRONGPASS
		SELECT closed => -WRONGPASS no such namespace, or
		SELECT closed secret => -WRONGPASS no such namespace, or
		SELECT none => -WRONGPASS no such namespace, or
		SELECT _snapshots => -WRONGPASS no such namespace, or
		NSINFO closed => -NOAUTH
		NSINFO none => -NOAUTH
		NSLIST => []`)
	for _, args := range [][]any{{"AUTH", ""}, {"AUTH", "root", adminPassword}, {"SELECT", "closed", ""}} {
		if got := c.say(args...); !strings.HasPrefix(got, "-WRONGPASS") {
			t.Errorf("%q: %s", args, got)
		}
	}
	c.requireOnly()
	r.admin.expect("MGET k default => [v <nil>]\nDBSIZE => 1")
	if err := r.connect(redis.Options{Password: "wrong"}).Ping(t.Context()).Err(); err == nil {
		t.Error("a client with the wrong password connects")
	}
}

func TestChangedRulesBindOpenConnections(t *testing.T) {
	r := newRig(t)
	reader, writer := r.connect(redis.Options{}), r.connect(redis.Options{})
	r.admin.expect("NSSET default public 1 => OK\nNSNEW other => OK\nNSSET other password one => OK")
	reader.requireOnly(readCommands...)
	r.admin.expect("NSSET default password one => OK")
	reader.requireOnly(readCommands...)
	writer.expect("SELECT default one => OK\nNSLIST => [default]\nNSINFO other => -NOAUTH")
	writer.requireOnly(append([]string{"set", "cset", "del", "flush"}, readCommands...)...)
	r.admin.expect("NSSET default password two => OK")
	writer.requireOnly(readCommands...)
	r.admin.expect("NSSET default public 0 => OK")
	reader.requireOnly()
	writer.requireOnly()
	writer.expect("SELECT default two => OK\nSET k v => OK")
	r.admin.expect("NSSET default password * => OK")
	writer.requireOnly()
}

func TestPasswordsAreKeptHashedAndNeverLogged(t *testing.T) {
	r := newRig(t)
	r.admin.expect("NSNEW a => OK\nNSNEW b => OK\nNSSET a password hunter2 => OK\nNSSET b password hunter2 => OK")
	r.close()
	r.start()
	var stored [2]store.BucketInfo
	for i, name := range []string{"a", "b"} {
		stored[i], _ = r.store.BucketInfo(name)
	}
	if bytes.Equal(stored[0].Password, stored[1].Password) || bytes.Contains(stored[0].Password, []byte("hunter2")) {
		t.Errorf("the passwords are kept as %q and %q", stored[0].Password, stored[1].Password)
	}
	r.connect(redis.Options{}).expect(`SELECT a hunter3 => -WRONGPASS
		SELECT a hunter2 => OK
		SELECT a hunter3 => -WRONGPASS
		SET k v => OK`)
	r.passwords.turn <- struct{}{} // as guesses would hold it
	r.connect(redis.Options{}).expect("SELECT a hunter2 => OK")
	if r.log.Len() > 0 {
		t.Errorf("the log has %s", &r.log.Buffer)
	}
}
