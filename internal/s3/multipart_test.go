package s3

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
)

func TestACompletionsClaimsAreVerified(t *testing.T) {
	r := newRig(t)
	parts := [][]byte{random(1, 70001), nil, random(2, 5)}
	data := slices.Concat(parts...)
	for _, kind := range []minio.ChecksumType{minio.ChecksumCRC32, minio.ChecksumCRC32C, minio.ChecksumCRC64NVME, minio.ChecksumSHA256} {
		var sums []byte
		start := func() (target, document string) {
			target, sums = "/bkt/k?uploadId="+r.startUpload("/bkt/k"), nil
			for i, part := range parts {
				sum := kind.ChecksumBytes(part)
				tag := r.ok("PUT", fmt.Sprint(target, "&partNumber=", i+1), part, kind.Key(), sum.Encoded()).header.Get("ETag")
				document += fmt.Sprintf("<Part><PartNumber>%d</PartNumber><ETag>%s</ETag><Checksum%s>%s</Checksum%[3]s></Part>", i+1, tag, kind, sum.Encoded())
				sums = append(sums, sum.Raw()...)
			}
			return target, "<C>" + document + "</C>"
		}
		target, document := start()
		whole, composite, other := kind.ChecksumBytes(data).Encoded(), kind.ChecksumBytes(sums).Encoded(), kind.ChecksumBytes(data[1:]).Encoded()
		last := kind.ChecksumBytes(parts[2]).Encoded()
		if listed := r.ok("GET", target, nil).body; !bytes.Contains(listed, fmt.Appendf(nil, "<Checksum%s>%s<", kind, last)) {
			t.Errorf("the parts are %s", listed)
		}
		r.refused("InvalidPart", "POST", target, []byte(strings.Replace(document, last, other, 1)))
		for _, c := range [][]string{
			{"BadDigest", kind.Key(), other},
			{"BadDigest", kind.Key(), composite + "-2"},
			{"BadDigest", kind.Key(), composite, "X-Amz-Checksum-Type", "FULL_OBJECT"},
			{"BadDigest", kind.Key(), whole, "X-Amz-Checksum-Type", "COMPOSITE"},
			{"InvalidRequest", minio.ChecksumSHA1.Key(), minio.ChecksumSHA1.ChecksumBytes(data).Encoded()},
			{"InvalidRequest", "X-Amz-Mp-Object-Size", "70001"},
		} {
			r.refused(c[0], "POST", target, []byte(document), c[1:]...)
		}
		r.refused("NoSuchKey", "GET", "/bkt/k", nil)
		r.ok("POST", target, []byte(document), kind.Key(), composite+"-3", "X-Amz-Mp-Object-Size", "70006")
		if kind.CanMergeCRC() {
			target, document = start()
			r.ok("POST", target, []byte(document), kind.Key(), whole)
		}
		r.requireContent("/bkt/k", data)
		r.ok("DELETE", "/bkt/k", nil)
	}
}

func TestMinioGosChecksumsAreTaken(t *testing.T) {
	r, data := newRig(t), random(1, 6<<20)
	for _, opt := range []minio.PutObjectOptions{
		{}, {Checksum: minio.ChecksumSHA1}, {Checksum: minio.ChecksumFullObjectCRC32}, {Checksum: minio.ChecksumCRC64NVME},
		{SendContentMd5: true}, {ConcurrentStreamParts: true, NumThreads: 2},
	} {
		for _, size := range []int64{int64(len(data)), -1} {
			for _, body := range []io.Reader{bytes.NewReader(data), bytes.NewBuffer(data)} {
				opt.PartSize = 5 << 20
				if _, err := r.minio().Client.PutObject(t.Context(), "bkt", "k", body, size, opt); err != nil {
					t.Errorf("%+v, from a %T of %d bytes: %v", opt, body, size, err)
				}
			}
		}
	}
}

func TestAnUploadKeepsTheConditionsThatItBeganWith(t *testing.T) {
	r := newRig(t)
	target := "/bkt/k?uploadId=" + r.startUpload("/bkt/k", "If-None-Match", "*")
	document := []byte("<C><Part><PartNumber>1</PartNumber><ETag>" + r.ok("PUT", target+"&partNumber=1", []byte("late")).header.Get("ETag") + "</ETag></Part></C>")
	r.ok("PUT", "/bkt/k", []byte("first"))
	r.refused("PreconditionFailed", "POST", target, document)

	opt, data := minio.PutObjectOptions{PartSize: 5 << 20}, make([]byte, 6<<20)
	opt.SetMatchETagExcept("*")
	_, err := r.minio().Client.PutObject(t.Context(), "bkt", "k", bytes.NewReader(data), int64(len(data)), opt)
	if minio.ToErrorResponse(err).Code != "PreconditionFailed" {
		t.Errorf("minio-go gets %v", err)
	}
	r.requireContent("/bkt/k", []byte("first"))
	r.ok("DELETE", "/bkt/k", nil)
	r.ok("POST", target, document)
	r.requireContent("/bkt/k", []byte("late"))
}

func TestACompletionCanBeSentAgain(t *testing.T) {
	r := newRig(t)
	start := func(content string) (target string, document []byte) {
		target = "/bkt/k?uploadId=" + r.startUpload("/bkt/k")
		tag := r.ok("PUT", target+"&partNumber=1", []byte(content)).header.Get("ETag")
		return target, []byte("<C><Part><PartNumber>1</PartNumber><ETag>" + tag + "</ETag></Part></C>")
	}
	target, document := start("first")
	loser, other := start("other")
	answer := r.ok("POST", target, document, "If-None-Match", "*").body
	if again := r.ok("POST", target, document, "If-None-Match", "*").body; !bytes.Equal(again, answer) {
		t.Errorf("the answer was %s, and then %s", answer, again)
	}
	r.ok("DELETE", loser, nil)
	r.refused("NoSuchUpload", "POST", loser, other)

	later, _ := start("first")
	r.refused("PreconditionFailed", "POST", later, document, "If-None-Match", "*")
	r.ok("DELETE", later, nil)
	r.refused("NoSuchUpload", "POST", later, document)

	r.ok("PUT", "/bkt/k", []byte("first"))
	r.refused("NoSuchUpload", "POST", target, document)
}
