package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/qssfs/qssfs/config"
	"github.com/qssfs/qssfs/internal/s3"
	"github.com/qssfs/qssfs/internal/store"
	"github.com/qssfs/qssfs/tests/rig"
)

func TestTheObjectsNeitherShareBlocksNorCompress(t *testing.T) {
	st, err := store.Open(filepath.Join(t.TempDir(), "store"), store.Options{Config: config.Default().Store, Create: true})
	rig.Must(t, err)
	server, err := s3.Listen(st, config.S3{Host: "127.0.0.1", AccessKey: "a", SecretKey: "s"}, s3.Options{})
	rig.Must(t, errors.Join(err, st.CreateBucket("bench")))
	defer func() { rig.Must(t, errors.Join(server.Close(), st.Close())) }()
	var out strings.Builder
	rig.Must(t, run(&out, plan{3 << 19, 50, time.Minute, regexp.MustCompile("KiB|x1")}, []string{fmt.Sprintf("q=http://a:s@%s/bench", server.Addr())}))
	if !strings.Contains(out.String(), "GET 4 KiB x32") {
		t.Errorf("it prints\n%s", &out)
	}
	if stats, err := st.Stats(); err != nil || stats.Files != 104 || stats.StoredBytes < stats.LogicalBytes*99/100 {
		t.Errorf("the store has %+v (%v)", stats, err)
	}
}
