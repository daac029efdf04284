package s3

import (
	"bufio"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"strconv"
	"strings"
)

const emptySHA256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

// framings are the values of x-amz-content-sha256 that announce an aws-chunked body.
var framings = map[string]struct{ signed, trailed bool }{
	"STREAMING-AWS4-HMAC-SHA256-PAYLOAD":         {true, false},
	"STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER": {true, true},
	"STREAMING-UNSIGNED-PAYLOAD-TRAILER":         {false, true},
}

// maxTrailerLines is room for a checksum, a signature, and the blank lines around them.
const maxTrailerLines = 8

var errFraming = errIncompleteBody.with("the body's chunks are malformed")

// chunks decodes an aws-chunked body. It hands on a chunk's bytes before it can check
// their signature, so nothing that it gave may be used until it gives io.EOF.
type chunks struct {
	r       *bufio.Reader
	seal    seal      // with the latest signature that held
	sum     hash.Hash // of this chunk; nil if they are not signed
	trailed bool

	claimed string // this chunk's signature
	left    uint64 // of this chunk
	begun   bool
	trailer map[string]string
	err     error
}

func newChunks(r io.Reader, s seal) *chunks {
	framing := framings[s.payload]
	c := &chunks{r: bufio.NewReader(r), seal: s, trailed: framing.trailed}
	if framing.signed {
		c.sum = sha256.New()
	}
	return c
}

func (c *chunks) Read(p []byte) (n int, err error) {
	if c.err == nil && c.left == 0 {
		c.err = c.next()
	}
	if c.err != nil {
		return 0, c.err
	}
	n, err = c.r.Read(p[:min(uint64(len(p)), c.left)])
	if c.left -= uint64(n); c.sum != nil {
		c.sum.Write(p[:n])
	}
	if errors.Is(err, io.EOF) {
		err = errIncompleteBody
	}
	c.err = err
	return n, err
}

// line returns io.EOF only if nothing at all is left.
func (c *chunks) line() (string, error) {
	line, err := c.r.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) || errors.Is(err, io.EOF) && len(line) > 0 {
		return "", errFraming
	}
	return strings.TrimRight(string(line), "\r\n"), err
}

func (c *chunks) neededLine() (string, error) {
	line, err := c.line()
	if errors.Is(err, io.EOF) {
		err = errIncompleteBody
	}
	return line, err
}

// next ends a chunk and starts another. After the last, which is empty, it gives io.EOF.
func (c *chunks) next() error {
	if c.begun {
		if end, err := c.neededLine(); err != nil {
			return err
		} else if end != "" {
			return errFraming
		}
		if err := c.checkChunk(); err != nil {
			return err
		}
	}
	head, err := c.neededLine()
	if err != nil {
		return err
	}
	size, claimed, _ := strings.Cut(head, ";chunk-signature=")
	if c.left, err = strconv.ParseUint(size, 16, 63); err != nil {
		return errFraming
	}
	if c.claimed, c.begun = claimed, true; c.left > 0 {
		return nil
	}
	if err := c.checkChunk(); err != nil {
		return err
	}
	return c.finish()
}

func (c *chunks) checkChunk() error { return c.check("-PAYLOAD", emptySHA256+"\n") }

// check compares the claimed signature with that of what was summed, and moves on.
func (c *chunks) check(kind, before string) error {
	if c.sum == nil {
		return nil
	}
	want := c.seal.sign(algorithm+kind, c.seal.signature+"\n"+before+hex.EncodeToString(c.sum.Sum(nil)))
	if !same(want, c.claimed) {
		return errSignature.with("the signature of a chunk or of the trailer does not match")
	}
	c.seal.signature = want
	c.sum.Reset()
	return nil
}

// finish reads the trailer. Clients differ on where it has blank lines.
func (c *chunks) finish() error {
	c.trailer, c.claimed = map[string]string{}, ""
	for range maxTrailerLines {
		line, err := c.line()
		if errors.Is(err, io.EOF) && c.trailed {
			if err := c.check("-TRAILER", ""); err != nil {
				return err
			}
		}
		name, value, ok := strings.Cut(line, ":")
		name, value = strings.ToLower(name), strings.Trim(value, " ")
		switch {
		case err != nil:
			return err
		case line == "":
		case !ok || !c.trailed:
			return errFraming
		case name == "x-amz-trailer-signature":
			c.claimed = value
		default:
			if c.trailer[name] = value; c.sum != nil {
				c.sum.Write([]byte(name + ":" + value + "\n"))
			}
		}
	}
	return errFraming
}
