package tests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/qssfs/qssfs/internal/need"
	"github.com/qssfs/qssfs/tests/rig"
)

const (
	s3Access, s3Secret = "tester", "a-secret-for-tests"
	s3Config           = `s3 = {port = 0, access_key = "` + s3Access + `", secret_key = "` + s3Secret + `"}`
)

// s3Mount is a mount that serves S3 too.
type s3Mount struct {
	*rig.Mount
	t *testing.T
}

func newS3Mount(t *testing.T, options rig.Options) s3Mount {
	options.Config = s3Config
	return s3Mount{rig.New(t, options), t}
}

func (m s3Mount) address() string {
	said := regexp.MustCompile(`serving S3".* address=(\S+)`).FindAllStringSubmatch(m.Log(), -1)
	return said[len(said)-1][1]
}

func (m s3Mount) client() minio.Core {
	c, err := minio.NewCore(m.address(), &minio.Options{
		Creds: credentials.NewStaticV4(s3Access, s3Secret, ""), Region: "us-east-1", Transport: &http.Transport{},
	})
	rig.Must(m.t, err)
	return *c
}

func (m s3Mount) put(key string, data []byte) {
	m.t.Helper()
	_, err := m.client().Client.PutObject(m.t.Context(), "bkt", key, bytes.NewReader(data), int64(len(data)),
		minio.PutObjectOptions{UserMetadata: map[string]string{"colour": "red"}})
	rig.Must(m.t, err)
}

func (m s3Mount) requireObject(key string, want []byte) {
	m.t.Helper()
	body, _, _, err := m.client().GetObject(m.t.Context(), "bkt", key, minio.GetObjectOptions{})
	rig.Must(m.t, err)
	got, err := io.ReadAll(body)
	rig.Must(m.t, errors.Join(err, body.Close()))
	rig.RequireBytes(m.t, key, got, want)
}

// drive runs a script in a directory with a sample tree "src". A client in it knows of
// this server alone, and of no settings or keys of the machine's. $MNT is the mountpoint.
func (m s3Mount) drive(program, script string) string {
	m.t.Helper()
	dir := rig.Scratch(m.t)
	for name, size := range map[string]int{"empty": 0, "a.txt": 10, "a/b": 5000, "a0": 600 << 10, "é +%&</x=y?": 1, "deep/er/large": 17 << 20} {
		dir.WriteRandom("src/"+name, size)
	}
	const prelude = `unset "${!AWS_@}" "${!RCLONE_@}" "${!RESTIC_@}" {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
		export URL=http://$1 MNT=$2 PATH=$3:$PATH HOME=$PWD XDG_CONFIG_HOME=$PWD XDG_CACHE_HOME=$PWD LC_ALL=C.UTF-8
		export AWS_ACCESS_KEY_ID=$4 AWS_SECRET_ACCESS_KEY=$5 AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
	`
	return dir.Sh(prelude+script, m.address(), m.Dir, filepath.Dir(need.Program(m.t, program)), s3Access, s3Secret)
}

func TestS3ServesAwscli(t *testing.T) {
	t.Parallel()
	m := newS3Mount(t, rig.Options{})
	urls := m.drive("aws", `
		s3() { aws --endpoint-url "$URL" s3 "$@"; }
		mkdir "$MNT/bkt"
		echo stale >"$MNT/bkt/stale"
		touch -d yesterday src/* src/*/* src/*/*/*
		s3 sync --delete --only-show-errors src s3://bkt
		diff -r src "$MNT/bkt"
		cp src/deep/er/large "$MNT/bkt/mounted"
		[[ -z $(s3 sync src s3://bkt) ]]
		s3 cp --only-show-errors s3://bkt/mounted s3://bkt/copy --metadata-directive REPLACE
		s3 sync --only-show-errors s3://bkt back
		cmp back/copy src/deep/er/large
		diff -r back "$MNT/bkt"
		s3 presign s3://bkt/a/b
		printf '[default]\ns3 =\n  signature_version = s3v4\n' >v4
		AWS_CONFIG_FILE=v4 s3 presign s3://bkt/a/b`)
	for url := range strings.SplitSeq(urls, "\n") {
		resp, err := (&http.Client{Transport: &http.Transport{}}).Get(url)
		rig.Must(t, err)
		got, err := io.ReadAll(resp.Body)
		rig.Must(t, errors.Join(err, resp.Body.Close()))
		rig.RequireBytes(t, url, got, m.Read("bkt/a/b"))
	}
	if large, err := m.client().StatObject(t.Context(), "bkt", "deep/er/large", minio.StatObjectOptions{}); !strings.HasSuffix(large.ETag, "-3") {
		t.Errorf("the large object's ETag is %s (%v)", large.ETag, err)
	}
}

func TestS3ServesRclone(t *testing.T) {
	t.Parallel()
	newS3Mount(t, rig.Options{}).drive("rclone", `
		export RCLONE_CONFIG=/dev/null RCLONE_CONFIG_Q_TYPE=s3 RCLONE_CONFIG_Q_PROVIDER=Other RCLONE_CONFIG_Q_ENDPOINT=$URL
		export RCLONE_CONFIG_Q_ACCESS_KEY_ID=$AWS_ACCESS_KEY_ID RCLONE_CONFIG_Q_SECRET_ACCESS_KEY=$AWS_SECRET_ACCESS_KEY
		export RCLONE_S3_UPLOAD_CUTOFF=5M RCLONE_S3_COPY_CUTOFF=6M RCLONE_RETRIES=1 RCLONE_LOW_LEVEL_RETRIES=1
		rclone sync src q:bkt
		rclone check src q:bkt
		diff -r src "$MNT/bkt"
		rm -r src/a
		touch src/a0
		rclone sync src q:bkt
		diff -r src "$MNT/bkt"
		echo changed | dd of="$MNT/bkt/deep/er/large" conv=notrunc status=none
		rclone sync q:bkt q:other
		rclone sync q:bkt src
		diff -r src "$MNT/bkt"
		rclone check --download src q:other
		rclone purge q:bkt
		mkdir "$MNT"/other/$'Latin-1 \xe9'
		echo odd >"$MNT"/other/$'Latin-1 \xe9/\xff'
		[[ $(rclone sync q:other back 2>&1) == *"rclone needs --s3-encoding"* ]]
		rclone sync --s3-encoding Slash,Dot q:other back
		diff -r back "$MNT/other"
		[[ $(ls "$MNT") == other ]]`)
}

func TestS3ServesRestic(t *testing.T) {
	t.Parallel()
	newS3Mount(t, rig.Options{}).drive("restic", `
		export RESTIC_REPOSITORY=s3:$URL/bkt/repo RESTIC_PASSWORD=p
		restic init
		restic backup src
		rm src/a0
		restic backup src
		restic forget --keep-last 1 --prune --max-unused 0
		restic check --read-data
		restic -r "$MNT/bkt/repo" restore latest --target back
		diff -r src back/src`)
}

func TestS3AndTheMountSeeEachOthersChangesAtOnce(t *testing.T) {
	need.Program(t, "getfattr")
	m := newS3Mount(t, rig.Options{})
	requireNames := func(dir, want string) {
		t.Helper()
		if got := m.Sh(`ls -m "$1"`, dir); got != want {
			t.Fatalf("%s lists %q, not %q", dir, got, want)
		}
	}
	requireMissing := func(name string) {
		t.Helper()
		if _, err := os.Stat(m.Path(name)); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("%s gives %v", name, err)
		}
	}
	for round := range 3 {
		requireMissing("bkt")
		requireNames(".", "")
		rig.Must(t, m.client().MakeBucket(t.Context(), "bkt", minio.MakeBucketOptions{}))
		requireNames(".", "bkt")
		requireNames("bkt", "")
		requireMissing("bkt/d/k")
		for i, size := range []int{1 << 20, 10, 10, 17 << 20} {
			data := rig.Random(fmt.Sprint(round, i), size)
			m.put("d/k", data)
			m.RequireContent("bkt/d/k", data)
		}
		requireNames("bkt", "d")
		requireNames("bkt/d", "k")
		if got := m.Sh("getfattr --only-values -n user.s3.meta.colour bkt/d/k"); got != "red" {
			t.Fatalf("the metadata is %q", got)
		}

		open, err := os.Create(m.Path("bkt/d/open"))
		rig.Must(t, err)
		for _, want := range []string{"x", "xx"} {
			_, err = open.WriteString("x")
			rig.Must(t, err)
			m.requireObject("d/open", []byte(want))
		}
		rig.Must(t, errors.Join(open.Close(), os.Rename(open.Name(), m.Path("bkt/d/k"))))
		m.requireObject("d/k", []byte("xx"))

		rig.Must(t, m.client().RemoveObject(t.Context(), "bkt", "d/k", minio.RemoveObjectOptions{}))
		requireMissing("bkt/d/k")
		requireNames("bkt", "")
		m.Sub("bkt/only/directories")
		rig.Must(t, m.client().RemoveBucket(t.Context(), "bkt"))
	}
}

func TestS3AnsweredWritesSurviveAPowerCut(t *testing.T) {
	volume := rig.NewVolume(t, "ext4", 512<<20)
	m := newS3Mount(t, rig.Options{Store: volume.Path("store")})
	cut := func() {
		volume.CutPower()
		m.Kill()
		volume.Remount()
		m.Mount.Mount()
	}
	m.Sub("bkt")
	data := rig.Random("data", 3<<20)
	m.put("k", data[:5000])
	cut()
	m.requireObject("k", data[:5000])

	id, err := m.client().NewMultipartUpload(t.Context(), "bkt", "k", minio.PutObjectOptions{})
	rig.Must(t, err)
	part, err := m.client().PutObjectPart(t.Context(), "bkt", "k", id, 1, bytes.NewReader(data), int64(len(data)), minio.PutObjectPartOptions{})
	rig.Must(t, err)
	cut()
	m.Check()
	_, err = m.client().CompleteMultipartUpload(t.Context(), "bkt", "k", id, []minio.CompletePart{{PartNumber: 1, ETag: part.ETag}}, minio.PutObjectOptions{})
	rig.Must(t, err)
	cut()
	m.RequireContent("bkt/k", data)
}
