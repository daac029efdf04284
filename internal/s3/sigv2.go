package s3

import (
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// verifyV2 checks a URL that was presigned the old way, as boto3 and version 1 of awscli
// do unless told otherwise. That covers few parameters, and any other is refused. It
// takes its own out of the query.
func (k *keys) verifyV2(r *http.Request, query url.Values, now time.Time) error {
	access, expires, signature := query.Get("AWSAccessKeyId"), query.Get("Expires"), query.Get("Signature")
	query.Del("AWSAccessKeyId")
	query.Del("Expires")
	query.Del("Signature")
	switch end, err := strconv.ParseInt(expires, 10, 64); {
	case err != nil || end > now.Add(maxExpires+maxSkew).Unix():
		return errMalformedPresign.with("Expires must be a time within %d seconds", maxExpires/time.Second)
	case end < now.Unix():
		return errExpired
	case !same(access, k.access):
		return errUnknownKey
	}
	lines := []string{r.Method, r.Header.Get("Content-Md5"), r.Header.Get("Content-Type"), expires}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		if strings.HasPrefix(name, amzPrefix) {
			lines = append(lines, strings.ToLower(name)+":"+strings.Join(r.Header[name], ","))
		}
	}
	resource, separator := r.URL.EscapedPath(), "?"
	for _, name := range slices.Sorted(maps.Keys(query)) {
		value := query.Get(name)
		if name != "uploadId" && name != "partNumber" && !slices.Contains(getParams, name) || strings.Contains(value, "&") {
			return errMalformedPresign.with("a URL with this %q must be signed with %s", name, algorithm)
		}
		resource, separator = resource+separator+name+"="+value, "&"
	}
	h := hmac.New(sha1.New, []byte(k.secret))
	h.Write([]byte(strings.Join(append(lines, resource), "\n")))
	if !same(base64.StdEncoding.EncodeToString(h.Sum(nil)), signature) {
		return errSignature
	}
	return nil
}
