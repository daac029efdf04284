package s3

import (
	"net/http"
	"slices"
	"strings"
)

// target is what a request's path names.
type target uint8

const (
	onService target = iota
	onBucket
	onObject
)

type operation struct {
	name   string
	method string
	target target
	// selector is the parameter that asks for the operation, and params those that
	// it may have besides. Any other is a feature that is not here, and must not be
	// taken for a plain PUT or DELETE.
	selector string
	params   []string
	copies   bool // it has x-amz-copy-source
	run      func(*call) error
}

var (
	listParams = []string{"prefix", "delimiter", "encoding-type", "max-keys"}
	getParams  = []string{
		"versionId", "response-cache-control", "response-content-disposition", "response-content-encoding",
		"response-content-language", "response-content-type", "response-expires",
	}
)

// operations has those with a selector before those without.
var operations = []operation{
	{"UploadPart", http.MethodPut, onObject, "uploadId", []string{"partNumber"}, false, (*call).uploadPart},
	{"UploadPartCopy", http.MethodPut, onObject, "uploadId", []string{"partNumber"}, true, (*call).uploadPartCopy},
	{"ListParts", http.MethodGet, onObject, "uploadId", []string{"max-parts", "part-number-marker", "encoding-type"}, false, (*call).listParts},
	{"AbortMultipartUpload", http.MethodDelete, onObject, "uploadId", nil, false, (*call).abortUpload},
	{"CompleteMultipartUpload", http.MethodPost, onObject, "uploadId", nil, false, (*call).completeUpload},
	{"CreateMultipartUpload", http.MethodPost, onObject, "uploads", nil, false, (*call).createUpload},
	{"GetObject", http.MethodGet, onObject, "", getParams, false, (*call).getObject},
	{"HeadObject", http.MethodHead, onObject, "", getParams, false, (*call).getObject},
	{"PutObject", http.MethodPut, onObject, "", nil, false, (*call).putObject},
	{"CopyObject", http.MethodPut, onObject, "", nil, true, (*call).copyObject},
	{"DeleteObject", http.MethodDelete, onObject, "", []string{"versionId"}, false, (*call).deleteObject},

	{"DeleteObjects", http.MethodPost, onBucket, "delete", nil, false, (*call).deleteObjects},
	{"GetBucketLocation", http.MethodGet, onBucket, "location", nil, false, (*call).bucketLocation},
	{"ListMultipartUploads", http.MethodGet, onBucket, "uploads",
		[]string{"prefix", "delimiter", "encoding-type", "max-uploads", "key-marker", "upload-id-marker"}, false, (*call).listUploads},
	{"ListObjectsV2", http.MethodGet, onBucket, "list-type",
		append([]string{"continuation-token", "start-after", "fetch-owner"}, listParams...), false, (*call).listObjectsV2},
	{"ListObjects", http.MethodGet, onBucket, "", append([]string{"marker"}, listParams...), false, (*call).listObjects},
	{"HeadBucket", http.MethodHead, onBucket, "", nil, false, (*call).headBucket},
	{"CreateBucket", http.MethodPut, onBucket, "", nil, false, (*call).createBucket},
	{"DeleteBucket", http.MethodDelete, onBucket, "", nil, false, (*call).deleteBucket},

	{"ListBuckets", http.MethodGet, onService, "", []string{"prefix", "max-buckets", "continuation-token"}, false, (*call).listBuckets},
}

// route returns nil for a request that is none of the operations.
func (c *call) route() *operation {
	on := onService
	if c.key != "" {
		on = onObject
	} else if c.bucket != "" {
		on = onBucket
	}
	copies := c.r.Header[copySource] != nil
	for i := range operations {
		op := &operations[i]
		if op.method == c.r.Method && op.target == on && op.copies == copies && (op.selector == "" || c.query.Has(op.selector)) {
			return op
		}
	}
	return nil
}

// absentFeatures start the headers that ask for a promise which the store does not give.
var absentFeatures = []string{
	"X-Amz-Server-Side-Encryption", "X-Amz-Copy-Source-Server-Side-Encryption", "X-Amz-Object-Lock-", "X-Amz-Grant-",
	"X-Amz-Write-Offset-Bytes", "X-Amz-Rename-Source", "X-Amz-Website-Redirect-Location", "X-Amz-If-Match-",
	"Content-Range", // a piece must not replace the whole
}

func (c *call) supported(op *operation) error {
	for name := range c.query {
		if op == nil || name != op.selector && name != "x-id" && !slices.Contains(op.params, name) {
			return errNotImplemented.with("%s with the parameter %q is not implemented", c.r.Method, name)
		}
	}
	if op == nil {
		return errNotImplemented.with("%s of this resource is not implemented", c.r.Method)
	}
	for name, values := range c.r.Header {
		var absent bool
		switch value := values[0]; name {
		case "X-Amz-Acl":
			absent = value != "" && value != "private" && !strings.HasPrefix(value, "bucket-owner-")
		case "X-Amz-Expected-Bucket-Owner", "X-Amz-Source-Expected-Bucket-Owner":
			if value != theOwner.ID {
				return errAccessDenied.with("the bucket's owner is %s, and not %q", theOwner.ID, value)
			}
		case "X-Amz-Tagging":
			absent = value != ""
		case "X-Amz-Bucket-Object-Lock-Enabled":
			absent = !strings.EqualFold(value, "false")
		default:
			absent = slices.ContainsFunc(absentFeatures, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		}
		if absent {
			return errNotImplemented.with("what the header %s asks for is not implemented", strings.ToLower(name))
		}
	}
	return checkVersion(c.query.Get("versionId"))
}

func checkVersion(id string) error {
	if id != "" && id != "null" {
		return errNotImplemented.with("versions are not implemented")
	}
	return nil
}
