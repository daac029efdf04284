package s3

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	algorithm     = "AWS4-HMAC-SHA256"
	stampLayout   = "20060102T150405Z"
	amzPrefix     = "X-Amz-"
	payloadHeader = "X-Amz-Content-Sha256"
	unsigned      = "UNSIGNED-PAYLOAD"

	maxSkew    = 15 * time.Minute
	maxExpires = 7 * 24 * time.Hour
)

var errExpired = errAccessDenied.with("the request has expired")

// keys checks signatures.
type keys struct {
	access, secret string
	latest         atomic.Pointer[signingKey] // a key takes four HMACs to derive, and lasts a day
}

type signingKey struct {
	scope string // date/region/s3/aws4_request
	key   []byte
}

// seal is a request's signature. Those of its chunks follow on from it.
type seal struct {
	*signingKey
	stamp, signature string
	payload          string // the body's SHA-256, or the name of another way to send it
}

// claim is what a request says of its signature.
type claim struct {
	seal
	credential, headers string
	malformed           *refusal
	lasts               time.Duration // of a presigned one
}

// verify returns the seal of a request that was signed with the keys and is in date.
// Any region is taken: the server is the only one that has them.
func (k *keys) verify(r *http.Request, query url.Values, now time.Time) (seal, error) {
	var c claim
	var err error
	switch header := r.Header.Get("Authorization"); {
	case header != "":
		c, err = headerClaim(r, header)
	case query.Has("X-Amz-Algorithm"):
		c, err = queryClaim(r, query)
	case query.Has("AWSAccessKeyId"):
		return seal{payload: unsigned}, k.verifyV2(r, query, now)
	default:
		err = errAccessDenied
	}
	if err != nil {
		return seal{}, err
	}
	access, scope, err := c.scope(now)
	if err != nil {
		return seal{}, err
	}
	if !same(access, k.access) {
		return seal{}, errUnknownKey
	}
	digest, err := c.requestDigest(r, query)
	if err != nil {
		return seal{}, err
	}
	if c.signingKey = k.signingKey(scope); !same(c.sign(algorithm, digest), c.signature) {
		return seal{}, errSignature
	}
	k.latest.Store(c.signingKey)
	return c.seal, nil
}

func headerClaim(r *http.Request, header string) (claim, error) {
	c := claim{malformed: errMalformedAuth, seal: seal{stamp: r.Header.Get("X-Amz-Date"), payload: r.Header.Get(payloadHeader)}}
	fields, ok := strings.CutPrefix(header, algorithm+" ")
	if !ok {
		return c, errInvalidRequest.with("the request must be signed with %s", algorithm)
	}
	for field := range strings.SplitSeq(fields, ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(field), "="); name {
		case "Credential":
			c.credential = value
		case "SignedHeaders":
			c.headers = value
		case "Signature":
			c.signature = value
		}
	}
	if c.stamp == "" {
		// RFC 1123 with "-0000" is botocore's form.
		if date, err := http.ParseTime(strings.Replace(r.Header.Get("Date"), "-0000", "GMT", 1)); err == nil {
			c.stamp = date.Format(stampLayout)
		}
	}
	if c.payload == "" && r.ContentLength != 0 {
		return c, errInvalidRequest.with("a request with a body needs the header x-amz-content-sha256")
	} else if c.payload == "" {
		c.payload = emptySHA256
	}
	return c, nil
}

func queryClaim(r *http.Request, query url.Values) (claim, error) {
	c := claim{
		malformed: errMalformedPresign, credential: query.Get("X-Amz-Credential"), headers: query.Get("X-Amz-SignedHeaders"),
		seal: seal{stamp: query.Get("X-Amz-Date"), signature: query.Get("X-Amz-Signature"), payload: unsigned},
	}
	if query.Has(payloadHeader) {
		c.payload = query.Get(payloadHeader)
	} else if strings.Contains(c.headers, "x-amz-content-sha256") {
		c.payload = r.Header.Get(payloadHeader)
	}
	seconds, err := strconv.ParseUint(query.Get("X-Amz-Expires"), 10, 31)
	if c.lasts = time.Duration(seconds) * time.Second; err != nil || c.lasts == 0 || c.lasts > maxExpires {
		return c, c.malformed.with("X-Amz-Expires must be from 1 to %d seconds", maxExpires/time.Second)
	}
	if query.Get("X-Amz-Algorithm") != algorithm {
		return c, c.malformed.with("the request must be signed with %s", algorithm)
	}
	return c, nil
}

// scope splits the credential, and checks the time.
func (c *claim) scope(now time.Time) (access, scope string, err error) {
	signed, err := time.Parse(stampLayout, c.stamp)
	if err != nil {
		return "", "", c.malformed.with("X-Amz-Date is missing or malformed")
	}
	at := strings.LastIndex(c.credential, "/"+c.stamp[:8]+"/")
	if at < 0 || !strings.HasSuffix(c.credential, "/s3/aws4_request") {
		return "", "", c.malformed.with("the credential must be KEY/%s/REGION/s3/aws4_request", c.stamp[:8])
	}
	switch age := now.Sub(signed); {
	case age < -maxSkew || c.lasts == 0 && age > maxSkew:
		return "", "", errSkewed
	case c.lasts > 0 && age > c.lasts:
		return "", "", errExpired
	}
	return c.credential[:at], c.credential[at+1:], nil
}

// requestDigest returns the SHA-256 of the canonical request. Whoever holds a signature
// must not be able to add a header that changes what the request does.
func (c *claim) requestDigest(r *http.Request, query url.Values) (string, error) {
	names := strings.Split(c.headers, ";")
	// A name that came twice would make the canonical request far longer than the real one.
	if !slices.Contains(names, "host") || c.headers != strings.ToLower(c.headers) || !slices.IsSorted(names) || len(slices.Compact(names)) < len(names) {
		return "", c.malformed.with("the signed headers must include host, and be in lower case and in order")
	}
	for name := range r.Header {
		if strings.HasPrefix(name, amzPrefix) && name != payloadHeader {
			if _, signed := slices.BinarySearch(names, strings.ToLower(name)); !signed {
				return "", errAccessDenied.with("the header %s is not signed", strings.ToLower(name))
			}
		}
	}
	b := make([]byte, 0, 1024)
	b = append(append(b, r.Method...), '\n')
	b = append(appendEscaped(b, r.URL.Path, true), '\n')
	b = append(appendQuery(b, query), '\n')
	for _, name := range names {
		b = append(appendHeader(append(append(b, name...), ':'), r, name), '\n')
	}
	b = append(append(append(append(b, '\n'), c.headers...), '\n'), c.payload...)
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:]), nil
}

// appendEscaped percent-encodes all but the unreserved characters, and slashes if asked.
func appendEscaped(b []byte, s string, keepSlashes bool) []byte {
	const digits = "0123456789ABCDEF"
	for i := range len(s) {
		switch c := s[i]; {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '-', c == '.', c == '_', c == '~', c == '/' && keepSlashes:
			b = append(b, c)
		default:
			b = append(b, '%', digits[c>>4], digits[c&15])
		}
	}
	return b
}

func appendQuery(b []byte, query url.Values) []byte {
	var pairs [][2]string
	for name, values := range query {
		if name != "X-Amz-Signature" {
			pairs = append(pairs, [2]string{string(appendEscaped(nil, name, false)), values[0]})
		}
	}
	slices.SortFunc(pairs, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })
	for i, pair := range pairs {
		if i > 0 {
			b = append(b, '&')
		}
		b = appendEscaped(append(append(b, pair[0]...), '='), pair[1], false)
	}
	return b
}

// appendHeader adds a header's values, with each run of blanks as one space. net/http
// has trimmed them, and keeps two headers apart from the rest.
func appendHeader(b []byte, r *http.Request, name string) []byte {
	var values []string
	switch name {
	case "host":
		return append(b, r.Host...)
	case "transfer-encoding":
		values = r.TransferEncoding
	default:
		values = r.Header.Values(name)
	}
	for i, value := range values {
		if i > 0 {
			b = append(b, ',')
		}
		for j := range len(value) {
			if c := value[j]; c != ' ' && c != '\t' {
				b = append(b, c)
			} else if b[len(b)-1] != ' ' {
				b = append(b, ' ')
			}
		}
	}
	return b
}

func (k *keys) signingKey(scope string) *signingKey {
	if latest := k.latest.Load(); latest != nil && latest.scope == scope {
		return latest
	}
	key := []byte("AWS4" + k.secret)
	for _, part := range strings.SplitN(scope, "/", 4) {
		key = mac(key, part)
	}
	return &signingKey{scope, key}
}

// sign returns the signature of a request, a chunk or a trailer, given its kind and
// the lines that follow the scope.
func (s *seal) sign(kind, lines string) string {
	return hex.EncodeToString(mac(s.key, kind+"\n"+s.stamp+"\n"+s.scope+"\n"+lines))
}

func mac(key []byte, text string) []byte {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(text))
	return h.Sum(nil)
}

// same compares in constant time.
func same(a, b string) bool { return hmac.Equal([]byte(a), []byte(b)) }
