package s3

import (
	"bytes"
	"encoding/xml"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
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
	if !utf8.ValidString(c.r.URL.Path) {
		return errInvalidURI.with("buckets and keys must be UTF-8")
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

// hoistQuery restores the headers that presigning moved to the query. A checksum there
// is left out: SDKs put that of an empty body in a URL that is meant for any.
func (c *call) hoistQuery() {
	for name, values := range c.query {
		if header := http.CanonicalHeaderKey(name); strings.HasPrefix(header, amzPrefix) {
			if delete(c.query, name); !strings.HasPrefix(header, checksumPrefix) {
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

func (c *call) answerXML(status int, document any) error {
	body := bytes.NewBufferString(xml.Header)
	if err := xml.NewEncoder(body).Encode(document); err != nil {
		return err
	}
	c.set("Content-Type", "application/xml")
	c.set("Content-Length", strconv.Itoa(body.Len()))
	c.answer(status)
	_, _ = c.w.Write(body.Bytes()) // a client that has gone needs no more
	return nil
}

// readXML decodes the request's document, once all of it is verified.
func (c *call) readXML(document any) error {
	p, err := c.payload(maxXML)
	if err != nil {
		return err
	}
	var body bytes.Buffer
	if _, err := p.copyTo(&body); err != nil || document == nil {
		return err
	}
	if err := xml.Unmarshal(body.Bytes(), document); err != nil {
		return errMalformedXML.with("the XML is malformed: %v", err)
	}
	return nil
}

// xmlTime is a moment as S3's documents give it. It is cut to the second, so that it
// agrees with Last-Modified.
func xmlTime(t time.Time) string { return inRange(t).Format("2006-01-02T15:04:05") + ".000Z" }

// inRange keeps a file's time within the years that clients can parse.
func inRange(t time.Time) time.Time { return time.Unix(min(max(t.Unix(), 0), 253402300799), 0).UTC() }
