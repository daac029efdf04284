package s3

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/qssfs/qssfs/internal/store"
)

var errClientGone = errIncompleteBody.with("the client took no more of the answer")

// getObject answers HEAD too.
func (c *call) getObject() error {
	v, err := c.open(c.bucket, c.key)
	if err != nil {
		return err
	}
	defer v.Close()
	wanted, err := c.conditions("").toRead(&v.Attr)
	if err != nil {
		return err
	}
	if c.describe(v); !wanted {
		c.answer(http.StatusNotModified)
		return nil
	}
	status, part := http.StatusOK, byteRange{0, v.Size}
	if asked, ok := parseRange(c.header("Range"), v.Size); ok && c.rangeApplies(v) {
		if asked.length == 0 {
			c.set("Content-Range", fmt.Sprintf("bytes */%d", v.Size))
			return errRange
		}
		status, part = http.StatusPartialContent, asked
		c.set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", part.from, part.from+part.length-1, v.Size))
	}
	c.set("Content-Length", strconv.FormatUint(part.length, 10))
	if c.r.Method == http.MethodHead || part.length == 0 {
		c.answer(status)
		return nil
	}
	return c.send(status, v, part)
}

// rangeApplies reports whether the client's other parts are of this version. A date is
// too coarse to tell, so it gets the whole.
func (c *call) rangeApplies(v *store.Version) bool {
	tag := c.header("If-Range")
	return tag == "" || tag == etag(&v.Attr)
}

// send gives the status only once the first bytes are in hand. A later error breaks the
// connection short of Content-Length.
func (c *call) send(status int, v *store.Version, part byteRange) error {
	return v.Read(part.from, part.length, func(parts [][]byte) error {
		if c.answered {
			c.allowWrite()
		} else {
			c.answer(status)
		}
		if c.sendParts(parts) != nil {
			return errClientGone
		}
		return nil
	})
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
