package cas

import (
	"bytes"
	"encoding/binary"
	"math"
)

// Offsets in a header, and in a record that continues a GNU sparse map.
const (
	tarSizeAt, tarSizeEnd         = 124, 136
	tarChecksumAt, tarChecksumEnd = 148, 156
	tarKindAt                     = 156
	tarSparseMapFollows           = 482
	tarSparseMapContinues         = 504
)

// tarHeader is as much of a header as it takes to find the next one.
type tarHeader struct {
	kind             byte
	size             int64 // as stored: a sparse member's holes do not count
	sparseMapFollows bool
}

// parseTarHeader goes by the checksum alone, since v7 headers have no magic.
func parseTarHeader(data []byte) (tarHeader, bool) {
	if len(data) < tarRecord || !tarChecksumHolds(data[:tarRecord]) {
		return tarHeader{}, false
	}
	size, ok := tarNumber(data[tarSizeAt:tarSizeEnd])
	return tarHeader{kind: data[tarKindAt], size: size, sparseMapFollows: data[tarSparseMapFollows] != 0}, ok
}

// tarChecksumHolds accepts the sum of signed bytes too, as old programs wrote it.
// The checksum's own field counts as spaces.
func tarChecksumHolds(record []byte) bool {
	field := record[tarChecksumAt:tarChecksumEnd]
	want, ok := parseDigits(bytes.Trim(field, " \x00"), 8)
	if !ok {
		return false
	}
	var sum, high int64
	for _, b := range record {
		sum += int64(b)
		high += int64(b >> 7)
	}
	for _, b := range field {
		sum += ' ' - int64(b)
	}
	return want == sum || want == sum-256*high
}

// tarNumber reads a 12-byte field: octal, or big-endian binary after 0x80.
func tarNumber(field []byte) (int64, bool) {
	if binary.BigEndian.Uint32(field) == 0x80<<24 {
		n := int64(binary.BigEndian.Uint64(field[4:]))
		return n, n >= 0
	}
	digits := bytes.Trim(field, " \x00")
	if len(digits) == 0 { // as in a GNU volume label
		return 0, true
	}
	return parseDigits(digits, 8)
}

// paxSize finds the size among records of the form "LENGTH key=value\n". The
// last one counts.
func paxSize(records []byte) (size int64, found bool) {
	for {
		digits, _, _ := bytes.Cut(records, []byte(" "))
		length, ok := parseDigits(digits, 10)
		if !ok || length < int64(len(digits)+len(" \n")) || length > int64(len(records)) {
			return size, found
		}
		if value, ok := bytes.CutPrefix(records[len(digits):length-1], []byte(" size=")); ok {
			size, found = parseDigits(value, 10)
		}
		records = records[length:]
	}
}

// parseDigits stands in for strconv.ParseInt, whose errors allocate: most files
// are not archives.
func parseDigits(digits []byte, base int64) (int64, bool) {
	var n int64
	for _, b := range digits {
		digit := int64(b - '0')
		if digit >= base || n > (math.MaxInt64-digit)/base {
			return 0, false
		}
		n = n*base + digit
	}
	return n, len(digits) > 0
}
