package s3

import (
	"net/http"
	"strconv"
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

// readConditions judges an object that is to be read, by the conditions whose headers
// start with prefix. As in RFC 9110, one on the ETag overrules its like on the time.
func (c *call) readConditions(prefix string, a *store.Attr) (wanted bool, err error) {
	since := func(header string) (changed, asked bool) {
		value := c.header(prefix + header)
		if value == "" {
			return false, false
		}
		t, err := http.ParseTime(value)
		return inRange(a.Mtime.Time()).After(t), err == nil
	}
	if list := c.header(prefix + "If-Match"); list != "" {
		if !matches(list, a) {
			return false, errPrecondition
		}
	} else if changed, asked := since("If-Unmodified-Since"); asked && changed {
		return false, errPrecondition
	}
	if list := c.header(prefix + "If-None-Match"); list != "" {
		return !matches(list, a), nil
	}
	changed, asked := since("If-Modified-Since")
	return changed || !asked, nil
}

// writeConditions judges the object that a request would replace or delete, or nil.
func (c *call) writeConditions(old *store.Attr) error {
	match, noneMatch := c.header("If-Match"), c.header("If-None-Match")
	switch {
	case match != "" && old == nil:
		return errNoKey
	case match != "" && !matches(match, old), noneMatch != "" && old != nil && matches(noneMatch, old):
		return errPrecondition
	}
	return nil
}

// byteRange is what one range of a Range header selects.
type byteRange struct{ from, length uint64 }

// parseRange returns ok only for a single, well-formed range. It is cut to the size,
// and is empty if none of it is there.
func parseRange(header string, size uint64) (r byteRange, ok bool) {
	spec, isBytes := strings.CutPrefix(header, "bytes=")
	firstText, lastText, hasDash := strings.Cut(spec, "-")
	if !isBytes || !hasDash {
		return r, false
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 64)
	last, lastErr := strconv.ParseUint(lastText, 10, 64)
	switch {
	case firstText == "" && lastErr == nil:
		return byteRange{size - min(last, size), min(last, size)}, true
	case firstErr != nil || lastText != "" && (lastErr != nil || last < first):
		return r, false
	case first >= size:
		return r, true
	case lastText == "":
		last = size
	}
	return byteRange{first, min(last, size-1) - first + 1}, true
}
