package s3

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// element names a document's root.
func element(name string) xml.Name {
	return xml.Name{Space: "http://s3.amazonaws.com/doc/2006-03-01/", Local: name}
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

// readXML decodes the request's document, once all of it is verified. With none it
// leaves document as it is.
func (c *call) readXML(document any) error {
	p, err := c.payload(maxXML)
	if err != nil {
		return err
	}
	var body bytes.Buffer
	if _, err := p.copyTo(&body); err != nil || body.Len() == 0 {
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

func unfitForXML(r rune) bool {
	return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xfffe || r == 0xffff
}

// exactText is text that a parser reads exactly or not at all. encoding/xml would put
// U+FFFD for what XML 1.0 cannot hold, and so list a key that is not there. S3 writes
// it regardless, and rclone takes the parser's error as its cue to ask for URL encoding.
type exactText struct {
	Escaped string `xml:",innerxml"`
}

func exactly(text string) exactText {
	var b strings.Builder
	for len(text) > 0 {
		r, n := utf8.DecodeRuneInString(text)
		if r < ' ' || unfitForXML(r) || strings.ContainsRune("<>&", r) {
			fmt.Fprintf(&b, "&#x%X;", r)
		} else {
			b.WriteString(text[:n])
		}
		text = text[n:]
	}
	return exactText{b.String()}
}
