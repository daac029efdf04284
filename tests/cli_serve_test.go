package tests

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/qssfs/qssfs/tests/rig"
)

var servingLine = regexp.MustCompile(`serving (\w+)".* address=(\S+)`)

func TestServerStartsFromTheFileAloneAndStopsOnASignal(t *testing.T) {
	m := rig.Prepare(t, rig.Options{Config: `s3 = {port = 0, access_key = "a", secret_key = "hush"}
		resp = {port = 0, data_dir = "store", admin_password = "hush"}`})
	cmd := m.Command(t.Context(), "serve")
	log, err := cmd.StderrPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	lines := bufio.NewScanner(log)
	for _, want := range []string{"S3", "RESP"} {
		lines.Scan()
		said := servingLine.FindStringSubmatch(lines.Text())
		if said == nil || said[1] != want {
			t.Fatalf("the log has %q, want the address of %s", lines.Text(), want)
		}
		conn, err := net.Dial("tcp", said[2])
		rig.Must(t, err)
		rig.Must(t, conn.Close())
	}
	m.Check()
	requireRefusal(t, m.Try("mount", "store", "mnt"), "already served", fmt.Sprint(cmd.Process.Pid))
	rig.Must(t, cmd.Process.Signal(unix.SIGTERM))
	if lines.Scan() {
		t.Errorf("the log has %q", lines.Text())
	}
	rig.Must(t, cmd.Wait())
}

func TestPortInUseCreatesNoStore(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer func() { rig.Must(t, taken.Close()) }()
	m := rig.Prepare(t)
	requireRefusal(t, m.Try("mount", "store", "mnt", "--metrics-port", fmt.Sprint(taken.Addr().(*net.TCPAddr).Port)), "in use")
	atPrompt(t, m, `test ! -e store -a ! -e mnt`)
}

func TestMetricsCountWhatTheMountDid(t *testing.T) {
	m := rig.New(t, rig.Options{Args: []string{"--metrics-port=0"}})
	m.WriteRandom("f", 1000)
	m.Sh(`! mkdir _refused 2>/dev/null`)
	url := "http://" + servingLine.FindStringSubmatch(m.Log())[2] + "/metrics"
	wanted := []string{
		"\nqssfs_written_bytes_total 1000\n", "\nqssfs_files 1\n", "\nqssfs_failed 0\n",
		`qssfs_operation_seconds_count{frontend="fuse",op="write"} 1`, `qssfs_operation_failures_total{frontend="fuse",op="mkdir"} 1`,
	}
	var text string
	missing := func(line string) bool { return !strings.Contains(text, line) }
	for tries := 0; tries < 500 && slices.ContainsFunc(wanted, missing); tries++ {
		time.Sleep(10 * time.Millisecond) // a request is counted after its reply
		response, err := http.Get(url)
		rig.Must(t, err)
		body, err := io.ReadAll(response.Body)
		rig.Must(t, errors.Join(err, response.Body.Close()))
		text = string(body)
	}
	requireSaid(t, text, wanted...)
}
