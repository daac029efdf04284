package resp

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/disk"
	"github.com/qssfs/qssfs/meta"
)

func TestServerNeedsAPassword(t *testing.T) {
	if _, err := Listen(nil, config.RESP{Host: "127.0.0.1"}, Options{}); err == nil || !strings.Contains(err.Error(), "admin_password") {
		t.Errorf("got %v", err)
	}
}

func TestBadRequestGetsOneErrorAndChangesNothing(t *testing.T) {
	r := newRig(t, func(l *limits) { l.value = 1000 })
	r.admin.expect("SET k old => OK")
	const set = "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n"
	for sent, want := range map[string]string{
		set + "$1001\r\n" + strings.Repeat("v", 1<<20): "more than 1000 bytes in a value",
		set + "$2\r\nnew\r\n":                          "longer than it said",
		set + "$-1\r\n":                                "expected '$'",
		set + "\n":                                     "expected '$'",
		"*99999999999999999999\r\n":                    "expected '*'",
		"*65537\r\n":                                   "more than 65536 arguments",
		"*2\r\n$3\r\nGET\r\n$4194304\r\n":              "further bytes",
		"SET k \"new\r\n":                              "unbalanced quotes",
		strings.Repeat("a", 1<<20):                     "too long",
	} {
		got, _ := strings.CutPrefix(r.exchange(logIn+sent+"PING\r\n"), "+OK\r\n")
		if !strings.HasPrefix(got, "-ERR Protocol error") || !strings.Contains(got, want) || strings.Count(got, "\n") != 1 {
			t.Errorf("%.40q: got %q, want %q", sent, got, want)
		}
	}
	for sent, want := range map[string]string{
		logIn + set + "$5\r\nnew":                "+OK\r\n",
		set + "$3\r\nnew\r\n*0\r\n\r\nPING\n":    "-NOAUTH Authentication required.\r\n+PONG\r\n",
		"*1\r\n$0\r\n\r\n*1\r\n$4\r\na\r\nb\r\n": "-ERR unknown command \"\"\r\n-ERR unknown command \"a\\r\\nb\"\r\n",
		"*17\r\n":                                "-ERR Protocol error: more than 16 arguments\r\n",
		"QUIT\nPING\n":                           "+OK\r\n",
	} {
		if got := r.exchange(sent); got != want {
			t.Errorf("%q: got %q, want %q", sent, got, want)
		}
	}
	r.admin.expect("GET k => old")
}

func TestInlineCommandsAreSplitAsInValkey(t *testing.T) {
	r := newRig(t)
	for typed, want := range map[string]string{
		`"\x00\xfF\xg\a\b\t\q\"\\"`: "\x00\xffxg\a\b\tq\"\\", `'a\n\'"'`: `a\n'"`, "\ta\\n\t": `a\n`, `a"b c"'d'e`: "ab cde", `""`: "",
	} {
		if got := r.exchange("ECHO " + typed + "\r\n"); got != fmt.Sprintf("$%d\r\n%s\r\n", len(want), want) {
			t.Errorf("%s is taken as %q", typed, got)
		}
	}
}

func FuzzInlineWords(f *testing.F) {
	f.Add(`a"\x4`)
	f.Add(`'\`)
	f.Fuzz(func(t *testing.T, line string) {
		if word, rest, ok := cutWord([]byte(line + "\n")); ok && (len(rest) == 0 || len(word)+len(rest) > len(line)+1) {
			t.Errorf("got %q and %q", word, rest)
		}
	})
}

func TestARefusedTransactionChangesNothing(t *testing.T) {
	r := newRig(t)
	r.admin.expect("SET k old => OK\nEXEC => -ERR EXEC without MULTI\nMULTI => OK\nDEL k => -ERR there are no\nDISCARD => OK")
	_, err := r.admin.TxPipelined(t.Context(), func(p redis.Pipeliner) error { return p.Set(t.Context(), "k", "new", 0).Err() })
	if err == nil {
		t.Error("a transaction is answered as done")
	}
	r.admin.expect("GET k => old")
}

func TestConnectionsAreLimitedAndIdleOnesEnd(t *testing.T) {
	r := newRig(t, func(l *limits) { l.connections, l.strangerIdle = 2, 500*time.Millisecond })
	r.admin.expect("PING => PONG")
	idle := r.dial()
	if got, err := io.ReadAll(r.dial()); err != nil || !strings.Contains(string(got), "max number of clients") {
		t.Errorf("one too many gets %q, %v", got, err)
	}
	if got, err := io.ReadAll(idle); err != nil || len(got) > 0 {
		t.Errorf("an idle one gets %q, %v", got, err)
	}
	r.admin.expect("DBSIZE => 0")
}

func TestPipelineLargerThanTheSocketsBuffersCompletes(t *testing.T) {
	r, value := newRig(t), random(1, 100<<10)
	replies, err := r.admin.Pipelined(t.Context(), func(p redis.Pipeliner) error {
		for i := range 300 {
			p.Set(t.Context(), "k", fmt.Sprint(value, i), 0)
			p.Get(t.Context(), "k")
		}
		return nil
	})
	must(t, err)
	for i := range 300 {
		if replies[2*i+1].(*redis.StringCmd).Val() != fmt.Sprint(value, i) {
			t.Fatalf("reply %d is wrong", i)
		}
	}
}

func TestCloseEndsClientsThatNeitherReadNorFinish(t *testing.T) {
	r := newRig(t)
	must(t, r.admin.Set(t.Context(), "k", random(1, 4<<20), 0).Err())
	_, err := io.WriteString(r.dial(), logIn+strings.Repeat("GET k\n", 100))
	must(t, err)
	_, err = io.WriteString(r.dial(), logIn+"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$9000000\r\n"+random(2, 1<<20))
	must(t, err)
	for r.backlog.Load() <= connBacklog {
		time.Sleep(10 * time.Millisecond)
	}
	closed := r.Server
	r.close()
	r.start()
	if closed.backlog.Load() != 0 || closed.open.Load() != 0 {
		t.Errorf("%d connections hold %d bytes", closed.open.Load(), closed.backlog.Load())
	}
	r.admin.expect(fmt.Sprint("LENGTH k => ", 4<<20))
}

func TestNoWriteIsAnsweredBeforeItIsFlushed(t *testing.T) {
	r := newRig(t)
	journal, err := disk.Open(filepath.Join(r.path, "journal"), config.Buffer.Flush())
	must(t, err)
	defer func() { must(t, journal.Close()) }()
	var flushed uint64
	for _, script := range []string{"SET k v", "DEL k", "CSET v", "FLUSH", "NSNEW n", "NSSET n worm 1", "SET j v\nGET j\nQUIT"} {
		replies := r.exchange(logIn + script + "\n")
		mark, err := meta.ReadMark(journal)
		if must(t, err); mark.Flushed <= flushed {
			t.Errorf("%q was answered %q with no flush", script, replies)
		}
		flushed = mark.Flushed
	}
}
