package s3

import (
	"bytes"
	"crypto/md5"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/qssfs/qssfs/internal/store"
)

func TestETagsAreS3sAtBothWidths(t *testing.T) {
	for _, width := range []int{16, 32} {
		r := newRig(t, func(r *rig) { r.cfg.Hash.Width = width })
		data := random(1, 11<<20)
		var sums []byte
		for part := range slices.Chunk(data, 5<<20) {
			sum := md5.Sum(part)
			sums = append(sums, sum[:]...)
		}
		for want, o := range map[string]struct {
			data     []byte
			partSize uint64
		}{
			"d41d8cd98f00b204e9800998ecf8427e": {nil, 0},
			"900150983cd24fb0d6963f7d28e17f72": {[]byte("abc"), 0},
			fmt.Sprintf("%x", md5.Sum(data)):   {data, 0},
			fmt.Sprintf("%x-3", md5.Sum(sums)): {data, 5 << 20},
		} {
			put, err := r.minio().Client.PutObject(t.Context(), "bkt", "k", bytes.NewReader(o.data), int64(len(o.data)), minio.PutObjectOptions{PartSize: o.partSize})
			r.must(err)
			copied := r.ok("PUT", "/bkt/copy", nil, copySource, "bkt/k")
			if put.ETag != want || r.ok("HEAD", "/bkt/k", nil).header.Get("ETag") != quoted(want) || !bytes.Contains(copied.body, []byte(want)) {
				t.Errorf("at width %d the ETag is %s, not %s", width, put.ETag, want)
			}
			r.requireContent("/bkt/copy", o.data)
		}
	}
}

func TestAChangeInPlaceChangesTheETagAndOutdatesClientsSums(t *testing.T) {
	r := newRig(t)
	seen := []string{r.ok("PUT", "/bkt/k", []byte("abc"), "X-Amz-Meta-Md5chksum", "x", "X-Amz-Meta-Colour", "red").header.Get("ETag")}
	for _, content := range []string{"abd", "abe"} {
		r.writeFile("k", []byte(content), 0)
		header := r.ok("HEAD", "/bkt/k", nil).header
		tag := header.Get("ETag")
		if slices.Contains(seen, tag) || !strings.Contains(tag, "-") || regexp.MustCompile(`[0-9a-f]{32}`).MatchString(tag) {
			t.Errorf("after %q the ETag is %s", seen, tag)
		}
		if header.Get("X-Amz-Meta-Md5chksum") != "" || header.Get("X-Amz-Meta-Colour") != "red" {
			t.Errorf("the headers are %v", header)
		}
		seen = append(seen, tag)
	}
}

func TestMetadataIsKeptAndCopied(t *testing.T) {
	r := newRig(t)
	headers := []string{"Content-Type", "text/html", "Cache-Control", "no-cache", "Content-Encoding", "gzip", "X-Amz-Meta-A_b", "é  <&>"}
	r.ok("PUT", "/bkt/k", []byte("x"), headers...)
	r.ok("PUT", "/bkt/folder/", nil, headers...)
	r.ok("PUT", "/bkt/copy", nil, copySource, "/bkt/k", "Content-Type", "ignored/here")
	r.ok("PUT", "/bkt/other/", nil, copySource, "/bkt/folder/")
	part := "/bkt/parts?uploadId=" + r.startUpload("/bkt/parts", headers...)
	tag := r.ok("PUT", part+"&partNumber=7", nil).header.Get("ETag")
	r.ok("POST", part, []byte("<C><Part><PartNumber>7</PartNumber><ETag>"+tag+"</ETag></Part></C>"))
	for _, key := range []string{"k", "folder/", "copy", "other/", "parts"} {
		got := r.ok("GET", "/bkt/"+key, nil).header
		for pair := range slices.Chunk(headers, 2) {
			if got.Get(pair[0]) != pair[1] {
				t.Errorf("%s has %s: %q", key, pair[0], got.Get(pair[0]))
			}
		}
	}
	r.ok("PUT", "/bkt/k", nil, copySource, "/bkt/k", "X-Amz-Metadata-Directive", "REPLACE", "Content-Type", defaultType)
	r.requireContent("/bkt/k", []byte("x"))
	attr, err := r.store.Resolve("bkt/k")
	if err != nil || attr.XattrBytes != 0 {
		t.Errorf("a plain object has %d bytes of attributes (%v)", attr.XattrBytes, err)
	}
	r.must(r.store.SetXattr(attr.Ino, userXattr+"a", []byte("x\r\nSet-Cookie: y\x00"), 0))
	if got := r.ok("GET", "/bkt/k", nil).header; !strings.HasPrefix(got.Get("X-Amz-Meta-A"), "=?UTF-8?") || got.Get("Set-Cookie") != "" {
		t.Errorf("an attribute with control characters gives %v", got)
	}
	r.refused("MetadataTooLarge", "PUT", "/bkt/k", nil, "X-Amz-Meta-A", strings.Repeat("x", maxMetadata))
}

func TestRangesAndConditions(t *testing.T) {
	r := newRig(t)
	tag := r.ok("PUT", "/bkt/k", []byte("0123456789")).header.Get("ETag")
	modified, past := r.ok("HEAD", "/bkt/k", nil).header.Get("Last-Modified"), time.Unix(1e9, 0).UTC().Format(http.TimeFormat)
	const whole = "200  0123456789"
	for _, c := range [][]string{
		{"206 bytes 2-4/10 234", "Range", "bytes=2-4"},
		{"206 bytes 8-9/10 89", "Range", "bytes=8-"},
		{"206 bytes 7-9/10 789", "Range", "bytes=-3"},
		{"206 bytes 9-9/10 9", "Range", "bytes=9-18446744073709551615"},
		{"206 bytes 0-9/10 0123456789", "Range", "bytes=-99"},
		{"416 bytes */10 InvalidRange", "Range", "bytes=10-"},
		{whole, "Range", "bytes=4-2"},
		{whole, "Range", "bytes=0-1,3-4"},
		{whole, "Range", "bytes=2-4", "If-Range", `"other"`},
		{"206 bytes 2-4/10 234", "Range", "bytes=2-4", "If-Range", tag},
		{whole, "If-Match", `"other", ` + tag, "If-Unmodified-Since", past},
		{"412  PreconditionFailed", "If-Match", `"other"`},
		{"412  PreconditionFailed", "If-Unmodified-Since", past},
		{whole, "If-Unmodified-Since", modified},
		{"304  ", "If-None-Match", tag, "If-Modified-Since", past},
		{"304  ", "If-Modified-Since", modified},
		{whole, "If-Modified-Since", past},
	} {
		got := r.do("GET", "/bkt/k", nil, c[1:]...)
		if got.code != "" {
			got.body = []byte(got.code)
		}
		if summary := fmt.Sprintf("%d %s %s", got.status, got.header.Get("Content-Range"), got.body); summary != c[0] {
			t.Errorf("%q gives %q, not %q", c[1:], summary, c[0])
		}
	}
	r.refused("PreconditionFailed", "PUT", "/bkt/k", nil, "If-None-Match", "*")
	r.refused("PreconditionFailed", "PUT", "/bkt/k", nil, "If-Match", `"other"`)
	r.refused("PreconditionFailed", "DELETE", "/bkt/k", nil, "If-Match", `"other"`)
	r.refused("PreconditionFailed", "PUT", "/bkt/new", nil, copySource, "bkt/k", copySource+"-If-None-Match", tag)
	r.refused("NoSuchKey", "PUT", "/bkt/new", nil, "If-Match", tag)
	r.refused("NoSuchKey", "DELETE", "/bkt/new", nil, "If-Match", "*")
	r.refused("PreconditionFailed", "PUT", "/bkt/k", nil, "If-Unmodified-Since", past)
	r.refused("PreconditionFailed", "DELETE", "/bkt/k", nil, "If-Unmodified-Since", past)
	for object, code := range map[string]string{
		"<Key>k</Key><ETag>other</ETag>": "PreconditionFailed", "<Key>new</Key><ETag>*</ETag>": "NoSuchKey",
		"<Key>k</Key><Size>1</Size>": "NotImplemented", "<Key>k</Key><LastModifiedTime>" + past + "</LastModifiedTime>": "NotImplemented",
	} {
		if got := r.ok("POST", "/bkt?delete", []byte("<Delete><Object>"+object+"</Object></Delete>")); !bytes.Contains(got.body, []byte(code)) {
			t.Errorf("deleting %s gives %s", object, got.body)
		}
	}
	r.ok("PUT", "/bkt/new", nil, "If-None-Match", "*")
	r.ok("PUT", "/bkt/k", nil, "If-Match", tag)
}

func FuzzRanges(f *testing.F) {
	f.Add("bytes=1-2", uint64(2))
	f.Add("bytes=-1", uint64(0))
	f.Fuzz(func(t *testing.T, header string, size uint64) {
		if got, _ := parseRange(header, size); got.from > size || got.length > size-got.from {
			t.Fatalf("%+v is not within %d bytes", got, size)
		}
	})
}

func TestAKeyThatCannotBeAPathIsRefused(t *testing.T) {
	r := newRig(t)
	r.ok("PUT", "/bkt/file", nil)
	r.ok("PUT", "/bkt/dir/file", nil)
	for key, code := range map[string]string{
		"file/below": "KeyConflict", "file/": "KeyConflict", "dir": "KeyConflict",
		"../up": "InvalidArgument", "a/./b": "InvalidArgument", "a//b": "InvalidArgument", "/a": "InvalidArgument", "a%00": "InvalidArgument",
		"%FF":                    "InvalidURI",
		strings.Repeat("x", 256): "KeyTooLongError", strings.Repeat("x/", 513): "KeyTooLongError",
	} {
		r.refused(code, "PUT", "/bkt/"+key, nil)
	}
	r.refused("InvalidArgument", "PUT", "/bkt/folder/", []byte("content"))
	r.refused("InvalidArgument", "PUT", "/bkt/copy", nil, copySource, "bkt/../bkt/file")
	if got := r.ok("GET", "/bkt", nil).body; bytes.Count(got, []byte("<Key>")) != 2 {
		t.Errorf("the refusals left %s", got)
	}
}

func TestTheStoresOwnNamesAreOutOfReach(t *testing.T) {
	r := newRig(t)
	r.refused("InvalidBucketName", "PUT", "/_snapshots", nil)
	r.refused("InvalidBucketName", "PUT", "/_new", nil)
	for _, bucket := range []string{"/_snapshots", "/..", "/."} {
		r.refused("NoSuchBucket", "GET", bucket, nil)
		r.refused("NoSuchBucket", "DELETE", bucket, nil)
		r.refused("NoSuchBucket", "GET", bucket+"/bkt/k", nil)
		r.refused("NoSuchBucket", "PUT", bucket+"/k", nil)
		r.refused("NoSuchBucket", "POST", bucket+"/k?uploads", nil)
		r.refused("NoSuchBucket", "PUT", "/bkt/k", nil, copySource, bucket+"/k")
	}
}

func TestAbsentFeaturesAreNotTakenForPlainRequests(t *testing.T) {
	r := newRig(t)
	r.ok("PUT", "/bkt/k", []byte("old"))
	for _, query := range []string{"acl", "tagging", "versionId=3", "retention", "partNumber=1"} {
		r.refused("NotImplemented", "PUT", "/bkt/k?"+query, nil)
		r.refused("NotImplemented", "DELETE", "/bkt/k?"+query, nil)
		r.refused("NotImplemented", "DELETE", "/bkt?"+query, nil)
	}
	for _, header := range []string{"Server-Side-Encryption", "Object-Lock-Mode", "Acl", "Tagging", "Write-Offset-Bytes"} {
		r.refused("NotImplemented", "PUT", "/bkt/k", nil, amzPrefix+header, "1")
	}
	r.refused("NotImplemented", "PUT", "/bkt/k", []byte("x"), "Content-Range", "bytes 1-1/3")
	r.refused("AccessDenied", "PUT", "/bkt/k", nil, "X-Amz-Expected-Bucket-Owner", "111122223333")
	r.requireContent("/bkt/k", []byte("old"))
}

func TestBucketRulesAreEnforced(t *testing.T) {
	r := newRig(t)
	rule := func(rules store.Rules) {
		r.must(r.store.SetRules(t.Context(), "bkt", func(now *store.Rules) { *now = rules }))
	}
	r.ok("PUT", "/bkt/k", []byte("old"))
	r.ok("PUT", "/bkt/folder/", nil)
	rule(store.Rules{WriteOnce: true})
	r.ok("PUT", "/bkt/new", nil)
	for _, rules := range []store.Rules{{WriteOnce: true}, {Locked: true}} {
		rule(rules)
		r.refused("AccessDenied", "PUT", "/bkt/k", nil)
		r.refused("AccessDenied", "PUT", "/bkt/k", nil, copySource, "bkt/new")
		r.refused("AccessDenied", "POST", "/bkt/k?uploads", nil)
		r.refused("AccessDenied", "DELETE", "/bkt/k", nil)
		r.refused("AccessDenied", "DELETE", "/bkt/folder/", nil)
		if got := r.ok("POST", "/bkt?delete", []byte("<Delete><Object><Key>k</Key></Object></Delete>")); !bytes.Contains(got.body, []byte("AccessDenied")) {
			t.Errorf("deleting many gives %s", got.body)
		}
	}
	r.refused("AccessDenied", "PUT", "/bkt/newer", nil)
	rule(store.Rules{MaxSize: 5})
	r.refused("QuotaExceeded", "PUT", "/bkt/newer", []byte("abc"))
	r.refused("QuotaExceeded", "PUT", "/bkt/newer", nil, copySource, "bkt/k")
	r.requireAnswer(r.begin("/bkt/large", 1<<30, nil), "QuotaExceeded")
	r.requireAnswer(r.begin("/bkt/large", maxPayload+1, nil), "EntityTooLarge")
	r.requireContent("/bkt/k", []byte("old"))
}

// requireCutShort demands that an answer ends in an error, after nothing but the start of want.
func requireCutShort(t *testing.T, resp *http.Response, want []byte) {
	t.Helper()
	got, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK || err == nil || !bytes.HasPrefix(want, got) {
		t.Fatalf("got %s, then %d bytes and %v", resp.Status, len(got), err)
	}
}

func TestAGetNeverMixesTwoVersions(t *testing.T) {
	r := newRig(t)
	const size = 1 << 30 // more than a socket holds, and mostly a hole
	r.writeFile("k", []byte("old"), size)
	resp, err := r.client.Do(signed(r.request("GET", "/bkt/k", nil)))
	r.must(err)
	defer func() { r.must(resp.Body.Close()) }()
	r.writeFile("k", []byte("new"), size)
	requireCutShort(t, resp, make([]byte, 64<<20))
}

func TestDamageNeverSendsAWrongByte(t *testing.T) {
	r := newRig(t)
	data := random(1, 4<<20)
	r.ok("PUT", "/bkt/k", data)
	r.close()
	r.must(filepath.WalkDir(filepath.Join(r.path, "packs"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		pack, err := os.ReadFile(path)
		if at := bytes.Index(pack, data[3<<20:][:16]); at >= 0 {
			pack[at] ^= 1
			r.must(os.Remove(path))
			err = os.WriteFile(path, pack, 0o600)
		}
		return err
	}))
	r.open()
	resp, err := r.client.Do(signed(r.request("GET", "/bkt/k", nil)))
	r.must(err)
	defer func() { r.must(resp.Body.Close()) }()
	requireCutShort(t, resp, data)
	r.refused("InternalError", "GET", "/bkt/k", nil, "Range", fmt.Sprint("bytes=", 3<<20, "-"))
}
