package s3

import (
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"syscall"

	"github.com/qssfs/qssfs/internal/store"
)

// refusal is an S3 error.
type refusal struct {
	status        int
	code, message string
}

func (r *refusal) Error() string { return r.message }

// with returns the same code with another message.
func (r *refusal) with(format string, args ...any) *refusal {
	return &refusal{r.status, r.code, fmt.Sprintf(format, args...)}
}

var (
	errAccessDenied     = &refusal{http.StatusForbidden, "AccessDenied", "the request is not signed"}
	errUnknownKey       = &refusal{http.StatusForbidden, "InvalidAccessKeyId", "the access key is not this server's"}
	errSignature        = &refusal{http.StatusForbidden, "SignatureDoesNotMatch", "the signature does not match; check the secret key"}
	errSkewed           = &refusal{http.StatusForbidden, "RequestTimeTooSkewed", "the request's time is over 15 minutes from the server's"}
	errMalformedAuth    = &refusal{status: http.StatusBadRequest, code: "AuthorizationHeaderMalformed"}
	errMalformedPresign = &refusal{status: http.StatusBadRequest, code: "AuthorizationQueryParametersError"}

	errBadDigest       = &refusal{status: http.StatusBadRequest, code: "BadDigest"}
	errInvalidDigest   = &refusal{status: http.StatusBadRequest, code: "InvalidDigest"}
	errPayloadHash     = &refusal{http.StatusBadRequest, "XAmzContentSHA256Mismatch", "the body does not match x-amz-content-sha256"}
	errIncompleteBody  = &refusal{http.StatusBadRequest, "IncompleteBody", "the body is not of the length that was announced"}
	errTimeout         = &refusal{http.StatusBadRequest, "RequestTimeout", "the body stopped arriving"}
	errNoLength        = &refusal{http.StatusLengthRequired, "MissingContentLength", "the body's length must be announced"}
	errTooLarge        = &refusal{status: http.StatusBadRequest, code: "EntityTooLarge"}
	errKeyTooLong      = &refusal{status: http.StatusBadRequest, code: "KeyTooLongError"}
	errMetadata        = &refusal{status: http.StatusBadRequest, code: "MetadataTooLarge"}
	errInvalidArgument = &refusal{status: http.StatusBadRequest, code: "InvalidArgument"}
	errInvalidRequest  = &refusal{status: http.StatusBadRequest, code: "InvalidRequest"}
	errInvalidURI      = &refusal{status: http.StatusBadRequest, code: "InvalidURI"}
	errBucketName      = &refusal{status: http.StatusBadRequest, code: "InvalidBucketName"}
	errMalformedXML    = &refusal{status: http.StatusBadRequest, code: "MalformedXML"}

	errNoKey          = &refusal{http.StatusNotFound, "NoSuchKey", "there is no such key"}
	errPrecondition   = &refusal{http.StatusPreconditionFailed, "PreconditionFailed", "a condition of the request does not hold"}
	errRange          = &refusal{http.StatusRequestedRangeNotSatisfiable, "InvalidRange", "the range starts past the object's end"}
	errNotImplemented = &refusal{status: http.StatusNotImplemented, code: "NotImplemented"}
	errInternal       = &refusal{status: http.StatusInternalServerError, code: "InternalError"}
)

// namedErrors are the engine's errors that say more than their errno.
var namedErrors = map[error]*refusal{
	store.ErrNoBucket:  {status: http.StatusNotFound, code: "NoSuchBucket"},
	store.ErrNoUpload:  {status: http.StatusNotFound, code: "NoSuchUpload"},
	store.ErrNoPart:    {status: http.StatusBadRequest, code: "InvalidPart"},
	store.ErrPartOrder: {status: http.StatusBadRequest, code: "InvalidPartOrder"},
	store.ErrChanged:   {status: http.StatusServiceUnavailable, code: "ServiceUnavailable"}, // which clients try again
}

// errnos gives the rest. One with no message takes the engine's.
var errnos = map[syscall.Errno]*refusal{
	syscall.ENOENT:       errNoKey,
	syscall.EINVAL:       errInvalidArgument,
	syscall.EFBIG:        errTooLarge,
	syscall.ENAMETOOLONG: errKeyTooLong.with("each part of a key between slashes may have %d bytes", store.MaxName),
	syscall.ENOTDIR:      {status: http.StatusConflict, code: "KeyConflict"},
	syscall.EISDIR:       {status: http.StatusConflict, code: "KeyConflict"},
	syscall.ENOTEMPTY:    {status: http.StatusConflict, code: "BucketNotEmpty"},
	syscall.EPERM:        errAccessDenied.with(""),
	syscall.EROFS:        errAccessDenied.with(""),
	syscall.EDQUOT:       {status: http.StatusForbidden, code: "QuotaExceeded"},
	syscall.ENOSPC:       {http.StatusInsufficientStorage, "InsufficientStorage", "the disk under the store is full"},
}

func refusalOf(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	for named, r := range namedErrors {
		if errors.Is(err, named) {
			return r.with("%v", err)
		}
	}
	switch r := errnos[store.Errno(err)]; {
	case r == nil:
		return errInternal.with("%v", err)
	case r.message == "":
		return r.with("%v", err)
	default:
		return r
	}
}

// explain is refusalOf that logs the server's own faults.
func (c *call) explain(err error, key string) *refusal {
	r := refusalOf(err)
	if r.code == errInternal.code {
		c.s.opt.Log.Error("an S3 request failed", "operation", c.op, "bucket", c.bucket, "key", key, "cause", err)
	}
	return r
}

// fail sends an error, if no status has been given yet, and returns the error's.
func (c *call) fail(err error) (status int) {
	r := c.explain(err, c.key)
	if c.answered {
		return r.status
	}
	extent := c.w.Header()["Content-Range"]
	if clear(c.w.Header()); r == errRange {
		c.w.Header()["Content-Range"] = extent
	}
	_ = c.answerXML(r.status, struct { // strings always encode
		XMLName                 xml.Name `xml:"Error"`
		Code, Message, Resource string
	}{Code: r.code, Message: r.message, Resource: c.r.URL.EscapedPath()})
	return r.status
}
