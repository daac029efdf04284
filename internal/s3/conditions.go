package s3

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/qssfs/qssfs/internal/store"
)

// matches reports whether a list of ETags has an object's. Some clients leave the quotes out.
func matches(list string, a *store.Attr) bool {
	own := strings.Trim(etag(a), `"`)
	for tag := range strings.SplitSeq(list, ",") {
		if tag = strings.TrimSpace(tag); tag == "*" || strings.Trim(strings.TrimPrefix(tag, "W/"), `"`) == own {
			return true
		}
	}
	return false
}

// conditions are If- headers, by name. As a URL's query they are kept with an upload.
type conditions url.Values

// conditions returns those of the request whose headers start with prefix.
func (c *call) conditions(prefix string) (all conditions) {
	for _, name := range [...]string{"If-Match", "If-None-Match", "If-Modified-Since", "If-Unmodified-Since"} {
		if value := c.header(prefix + name); value != "" {
			if all == nil {
				all = conditions{}
			}
			all[name] = []string{value}
		}
	}
	return all
}

func (c conditions) get(name string) string { return url.Values(c).Get(name) }

// changedSince passes over a date that is malformed, as RFC 9110 demands.
func (c conditions) changedSince(name string, a *store.Attr) (changed, asked bool) {
	if c[name] == nil {
		return false, false
	}
	t, err := http.ParseTime(c.get(name))
	return inRange(a.Mtime.Time()).After(t), err == nil
}

// hold judges what reads and writes have in common. Here and in toRead, a condition on
// the ETag overrules its like on the time.
func (c conditions) hold(a *store.Attr) error {
	list := c.get("If-Match")
	if changed, asked := c.changedSince("If-Unmodified-Since", a); list == "" && asked && changed || list != "" && !matches(list, a) {
		return errPrecondition
	}
	return nil
}

// toRead judges an object that is to be read.
func (c conditions) toRead(a *store.Attr) (wanted bool, err error) {
	if list := c.get("If-None-Match"); list != "" {
		return !matches(list, a), c.hold(a)
	}
	changed, asked := c.changedSince("If-Modified-Since", a)
	return changed || !asked, c.hold(a)
}

// toWrite judges the object that would be replaced or deleted, or nil.
func (c conditions) toWrite(old *store.Attr) error {
	switch list := c.get("If-None-Match"); {
	case old == nil && c.get("If-Match") != "":
		return errNoKey
	case old == nil:
		return nil
	case list != "" && matches(list, old):
		return errPrecondition
	}
	return c.hold(old)
}
