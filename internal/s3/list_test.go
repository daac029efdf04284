package s3

import (
	"encoding/xml"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
)

func (r *rig) list(opt minio.ListObjectsOptions) (keys []string) {
	r.t.Helper()
	for o := range r.minio().Client.ListObjects(r.t.Context(), "bkt", opt) {
		r.must(o.Err)
		keys = append(keys, o.Key)
	}
	return keys
}

func TestListingsPageInByteOrder(t *testing.T) {
	r := newRig(t)
	keys := []string{"\x01", " +%20&<\r\n", "a-b/c", "a.txt", "a/", "a/b", "a/c/d", "a0", "é/?#"}
	for _, key := range keys {
		_, err := r.minio().Client.PutObject(t.Context(), "bkt", key, nil, 0, minio.PutObjectOptions{})
		r.must(err)
	}
	r.writeFile("\xff is not UTF-8", []byte("content"), 0)
	keys = append(keys, "\xff is not UTF-8")
	for _, v1 := range []bool{false, true} {
		for _, c := range []struct {
			opt  minio.ListObjectsOptions
			want []string
		}{
			{minio.ListObjectsOptions{Recursive: true, MaxKeys: 2}, keys},
			{minio.ListObjectsOptions{Recursive: true, StartAfter: "a/b"}, keys[6:]},
			{minio.ListObjectsOptions{MaxKeys: 1, Prefix: "a"}, []string{"a-b/", "a.txt", "a/", "a0"}},
			{minio.ListObjectsOptions{MaxKeys: 1, Prefix: "a/"}, []string{"a/", "a/b", "a/c/"}},
		} {
			if c.opt.UseV1 = v1; !slices.Equal(r.list(c.opt), c.want) {
				t.Errorf("%+v lists %q", c.opt, r.list(c.opt))
			}
		}
	}
	var plain struct {
		Keys []string `xml:"Contents>Key"`
	}
	for _, odd := range []string{"%01", "%FF%20is%20not%20UTF-8"} {
		if xml.Unmarshal(r.ok("GET", "/bkt", nil).body, &plain) == nil {
			t.Errorf("without encoding %s is listed as something else, or not at all", odd)
		}
		r.ok("PUT", "/bkt/a0", nil, copySource, "bkt/"+odd)
		r.ok("GET", "/bkt/"+odd, nil)
		r.ok("DELETE", "/bkt/"+odd, nil)
	}
	plain.Keys, keys = nil, keys[1:len(keys)-1]
	if r.must(xml.Unmarshal(r.ok("GET", "/bkt", nil).body, &plain)); !slices.Equal(plain.Keys, keys) {
		t.Errorf("without encoding it lists %q", plain.Keys)
	}
	r.refused("BucketNotEmpty", "DELETE", "/bkt", nil)
	all := make(chan minio.ObjectInfo, len(keys)+1)
	for _, key := range append(keys, "never there") {
		all <- minio.ObjectInfo{Key: key}
	}
	close(all)
	for failure := range r.minio().RemoveObjects(t.Context(), "bkt", all, minio.RemoveObjectsOptions{}) {
		t.Errorf("deleting %q: %v", failure.ObjectName, failure.Err)
	}
	if left := r.list(minio.ListObjectsOptions{}); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
}

func TestUploadsAndPartsAreListedAfterARestart(t *testing.T) {
	r := newRig(t)
	var want []string
	for _, key := range []string{"z", "d/1", "a b", "d/2", "a b"} {
		want = append(want, key+" "+r.startUpload("/bkt/"+strings.ReplaceAll(key, " ", "%20")))
	}
	id := want[0][2:]
	r.ok("PUT", "/bkt/src", []byte("0123456789"))
	r.ok("PUT", "/bkt/z?partNumber=300&uploadId="+id, []byte("last"))
	r.ok("PUT", "/bkt/z?partNumber=2&uploadId="+id, nil, copySource, "bkt/src", copySource+"-Range", "bytes=1-3")
	r.refused("InvalidArgument", "PUT", "/bkt/z?partNumber=3&uploadId="+id, nil, copySource, "bkt/src", copySource+"-Range", "bytes=1-10")
	r.refused("InvalidArgument", "PUT", "/bkt/z?partNumber=10001&uploadId="+id, nil)
	r.close()
	r.open()

	var got []string
	for page := (minio.ListMultipartUploadsResult{IsTruncated: true}); page.IsTruncated; {
		var err error
		page, err = r.minio().ListMultipartUploads(t.Context(), "bkt", "", page.NextKeyMarker, page.NextUploadIDMarker, "/", 1)
		r.must(err)
		for _, u := range page.Uploads {
			got = append(got, u.Key+" "+u.UploadID)
		}
		for _, group := range page.CommonPrefixes {
			got = append(got, group.Prefix)
		}
	}
	if want = []string{want[2], want[4], "d/", want[0]}; !slices.Equal(got, want) {
		t.Errorf("the uploads are %q, not %q", got, want)
	}
	var parts []minio.CompletePart
	for page := (minio.ListObjectPartsResult{IsTruncated: true}); page.IsTruncated; {
		var err error
		page, err = r.minio().ListObjectParts(t.Context(), "bkt", "z", id, page.NextPartNumberMarker, 1)
		r.must(err)
		parts = append(parts, minio.CompletePart{PartNumber: page.ObjectParts[0].PartNumber, ETag: page.ObjectParts[0].ETag})
	}
	r.refused("InvalidPart", "POST", "/bkt/z?uploadId="+id, []byte("<C><Part><PartNumber>1</PartNumber><ETag>"+parts[0].ETag+"</ETag></Part></C>"))
	r.refused("MalformedXML", "POST", "/bkt/z?uploadId="+id, []byte("<C><Part>"))
	_, err := r.minio().CompleteMultipartUpload(t.Context(), "bkt", "z", id, parts, minio.PutObjectOptions{})
	r.must(err)
	r.requireContent("/bkt/z", []byte("123last"))
	r.refused("NoSuchUpload", "DELETE", "/bkt/z?uploadId="+id, nil)
}

func TestBucketsAreTheTopLevelDirectories(t *testing.T) {
	r := newRig(t, func(r *rig) { r.s3.Region = "home" })
	r.must(r.minio().MakeBucket(t.Context(), "another", minio.MakeBucketOptions{Region: "home"}))
	r.must(r.store.CreateBucket("unfit\x01"))
	r.refused("BucketAlreadyOwnedByYou", "PUT", "/bkt", nil)
	if buckets, err := r.minio().ListBuckets(t.Context()); err != nil || len(buckets) != 3 || buckets[0].Name != "another" {
		t.Errorf("the buckets are %v (%v)", buckets, err)
	}
	var page struct {
		ContinuationToken string
		Names             []string `xml:"Buckets>Bucket>Name"`
	}
	for range 3 {
		r.must(xml.Unmarshal(r.ok("GET", "/?max-buckets=1&continuation-token="+page.ContinuationToken, nil).body, &page))
	}
	if !slices.Equal(page.Names, []string{"another", "bkt", "unfit\uFFFD"}) {
		t.Errorf("the pages have %q", page.Names)
	}
	r.refused("MalformedXML", "PUT", "/file.txt", []byte("an object for the bucket in the host name"))
	r.refused("NotImplemented", "PUT", "/tagged", []byte("<CreateBucketConfiguration><Tags><Tag/></Tags></CreateBucketConfiguration>"))
	r.refused("InvalidBucketName", "PUT", "/%FF", nil)
	if region, err := r.minio().GetBucketLocation(t.Context(), "bkt"); region != "home" {
		t.Errorf("the region is %q (%v)", region, err)
	}
	r.ok("DELETE", "/another", nil)
	r.refused("NoSuchBucket", "GET", "/another?list-type=2", nil)
}
