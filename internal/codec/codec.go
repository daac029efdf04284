// Package codec owns the rules that all stored records share: a leading
// version, fixed-width little-endian integers, u64 lengths, an exact size, and
// typed errors.
//
// A record describes its layout once, as calls on a Codec, and that one
// description both encodes and decodes it.
package codec

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"unicode/utf8"
)

// Version starts every record.
const Version = 1

// Record is anything with a stored form.
type Record interface {
	// Layout passes each field to c in order, after naming the record.
	Layout(c *Codec)
}

// Codec is an encoding or a decoding under way. After the first fault a
// decoding changes no further field.
type Codec struct {
	buf      []byte
	pos      int
	decoding bool
	record   string
	err      *Error
}

// Append adds r's stored form to buf.
func Append(buf []byte, r Record) []byte {
	c := Codec{buf: buf}
	r.Layout(&c)
	return c.buf
}

// Decode fills r from exactly data. Byte fields point into data.
func Decode(data []byte, r Record) error {
	c := Codec{buf: data, decoding: true}
	r.Layout(&c)
	if extra := len(data) - c.pos; extra > 0 {
		c.Fail(Error{Fault: TrailingBytes, Got: uint64(extra)})
	}
	if c.err != nil {
		return c.err
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum continues a CRC-32C, which starts from zero.
func Checksum(sum uint32, data []byte) uint32 { return crc32.Update(sum, castagnoli, data) }

// Begin names the record and passes its version.
func (c *Codec) Begin(record string) {
	c.record = record
	version := uint8(Version)
	if U8(c, &version); version != Version {
		c.Fail(Error{Fault: UnknownVersion, Got: uint64(version)})
	}
}

// Decoding reports whether fields are being filled rather than read.
func (c *Codec) Decoding() bool { return c.decoding }

// Fail ends a decoding with e, unless it has failed already.
func (c *Codec) Fail(e Error) {
	if c.err == nil && c.decoding {
		failure := e // only a failure allocates
		failure.Record = c.record
		c.err = &failure
	}
}

// Require fails a decoding unless the named field is ok.
func (c *Codec) Require(ok bool, field string) {
	if !ok {
		c.Fail(Error{Fault: InvalidValue, Field: field})
	}
}

// has reports whether n more bytes are there to decode.
func (c *Codec) has(n uint64) bool {
	if n > uint64(len(c.buf)-c.pos) {
		c.Fail(Error{Fault: Truncated, Needed: uint64(c.pos) + n, Got: uint64(len(c.buf))})
	}
	return c.err == nil
}

func (c *Codec) take(n int) []byte {
	c.pos += n
	return c.buf[c.pos-n : c.pos : c.pos]
}

// U8 passes one byte.
func U8[T ~uint8](c *Codec, v *T) {
	if !c.decoding {
		c.buf = append(c.buf, uint8(*v))
	} else if c.has(1) {
		*v = T(c.take(1)[0])
	}
}

// U32 passes four bytes.
func U32[T ~uint32](c *Codec, v *T) {
	if !c.decoding {
		c.buf = binary.LittleEndian.AppendUint32(c.buf, uint32(*v))
	} else if c.has(4) {
		*v = T(binary.LittleEndian.Uint32(c.take(4)))
	}
}

// U64 passes eight bytes.
func U64[T ~uint64 | ~int64](c *Codec, v *T) {
	if !c.decoding {
		c.buf = binary.LittleEndian.AppendUint64(c.buf, uint64(*v))
	} else if c.has(8) {
		*v = T(binary.LittleEndian.Uint64(c.take(8)))
	}
}

// Bool passes one byte that is 0 or 1.
func (c *Codec) Bool(v *bool, field string) {
	var b uint8
	if *v {
		b = 1
	}
	if U8(c, &b); c.decoding {
		c.Require(b <= 1, field)
		*v = b == 1
	}
}

// Fixed passes bytes whose number the layout knows.
func (c *Codec) Fixed(v []byte) {
	if !c.decoding {
		c.buf = append(c.buf, v...)
	} else if c.has(uint64(len(v))) {
		copy(v, c.take(len(v)))
	}
}

// Count passes the number n of a list's items, each of at least size bytes, and
// returns it. A decoded count is one that the input has room for.
func (c *Codec) Count(n, size int, field string) int {
	count := uint64(n)
	if U64(c, &count); !c.decoding {
		return n
	}
	if count > math.MaxInt64/uint64(size) {
		c.Fail(Error{Fault: LengthOverflow, Field: field})
	}
	if !c.has(count * uint64(size)) {
		return 0
	}
	return int(count)
}

// List passes a list's count, and when decoding makes the list. The caller then
// passes the items.
func List[T any](c *Codec, list *[]T, size int, field string) {
	if n := c.Count(len(*list), size, field); c.decoding {
		if *list = nil; n > 0 {
			*list = make([]T, n)
		}
	}
}

// Bytes passes a length and that many bytes. None decode as nil.
func (c *Codec) Bytes(v *[]byte, field string) {
	if n := c.Count(len(*v), 1, field); !c.decoding {
		c.buf = append(c.buf, *v...)
	} else if *v = nil; n > 0 {
		*v = c.take(n)
	}
}

// String passes a length and that many bytes of any value.
func (c *Codec) String(v *string, field string) {
	if n := c.Count(len(*v), 1, field); c.decoding {
		*v = string(c.take(n))
	} else {
		c.buf = append(c.buf, *v...)
	}
}

// Text is String for a field that must be UTF-8.
func (c *Codec) Text(v *string, field string) {
	if c.String(v, field); !utf8.ValidString(*v) {
		c.Fail(Error{Fault: InvalidUTF8, Field: field})
	}
}
