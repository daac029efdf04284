package s3

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// call is one request and its answer.
type call struct {
	s     *Server
	w     http.ResponseWriter
	r     *http.Request
	start time.Time

	op          string
	bucket, key string
	query       url.Values
	seal        seal
	answered    bool // the status has been given
}

func (c *call) run() (err error) {
	if c.query, err = parseQuery(c.r.URL.RawQuery); err != nil {
		return err
	}
	c.bucket, c.key, _ = strings.Cut(strings.TrimPrefix(c.r.URL.Path, "/"), "/")
	c.seal, err = c.s.keys.verify(c.r, c.query, c.start)
	c.hoistQuery()
	op := c.route()
	if op != nil {
		c.op = op.name
	}
	if err != nil {
		return err
	}
	if err := c.supported(op); err != nil {
		return err
	}
	// net/http sends no "100 Continue" for an empty body, and some releases of
	// botocore then misread the connection's next answer.
	if c.r.ContentLength == 0 && c.header("Expect") != "" {
		c.w.WriteHeader(http.StatusContinue)
	}
	return op.run(c)
}

// parseQuery refuses a parameter that is repeated: a signature does not cover their order.
func parseQuery(raw string) (url.Values, error) {
	if raw == "" {
		return nil, nil
	}
	query, err := url.ParseQuery(raw)
	if err != nil {
		return nil, errInvalidURI.with("the query is malformed: %v", err)
	}
	for name, values := range query {
		if len(values) > 1 {
			return nil, errInvalidURI.with("the parameter %q is given twice", name)
		}
	}
	return query, nil
}

// hoistQuery restores the headers that presigning moved to the query. The checksum of an
// empty body is left out: SDKs put it in a URL that is meant for any body.
func (c *call) hoistQuery() {
	for name, values := range c.query {
		if header := http.CanonicalHeaderKey(name); strings.HasPrefix(header, amzPrefix) {
			kind, ok := checksumKinds[checksumIn(header)]
			if delete(c.query, name); !ok || values[0] != encodeSum(kind.new().Sum(nil)) {
				c.r.Header[header] = values
			}
		}
	}
}

// header returns the value of a header, given its canonical name.
func (c *call) header(name string) string { return strings.Join(c.r.Header[name], ",") }

// set gives the answer a header whose name is sent as it is spelled.
func (c *call) set(name, value string) { c.w.Header()[name] = []string{value} }

// number returns a parameter that counts something, or otherwise if it is absent.
func (c *call) number(name string, otherwise int) (int, error) {
	if !c.query.Has(name) {
		return otherwise, nil
	}
	n, err := strconv.ParseUint(c.query.Get(name), 10, 31)
	if err != nil {
		return 0, errInvalidArgument.with("%s must be a whole number, and is %q", name, c.query.Get(name))
	}
	return int(n), nil
}

// pageSize returns how long a listing may be.
func (c *call) pageSize(name string) (int, error) {
	n, err := c.number(name, maxPage)
	return min(n, maxPage), err
}

// allowWrite starts the client's time to take more of the answer.
func (c *call) allowWrite() {
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(c.s.opt.idle)) // the write meets any failure
}

func (c *call) answer(status int) {
	c.allowWrite()
	c.answered = true
	c.w.WriteHeader(status)
}

// durably answers a change, unless it failed, once it would survive a power cut.
func (c *call) durably(err error, status int, document any) error {
	if err != nil {
		return err
	}
	if err := c.s.store.Sync(); err != nil {
		return errInternal.with("%v", err)
	}
	if document != nil {
		return c.answerXML(status, document)
	}
	c.answer(status)
	return nil
}
