package format

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
)

// A fault is how the reader gives up. Only read recovers from one.
type fault struct{ error }

func require(ok bool, format string, args ...any) {
	if !ok {
		panic(fault{fmt.Errorf(format, args...)})
	}
}

func check(err error) { require(err == nil, "%w", err) }

func must[T any](v T, err error) T {
	check(err)
	return v
}

func crc(parts ...[]byte) uint32 {
	return crc32.Checksum(slices.Concat(parts...), crc32.MakeTable(crc32.Castagnoli))
}

// summed returns data without the checksum at its end, which also covers prefix.
func summed(prefix string, data []byte) []byte {
	n := len(data) - 4
	require(n > 0 && crc([]byte(prefix), data[:n]) == binary.LittleEndian.Uint32(data[n:]), "bad checksum (%q)", prefix)
	return data[:n]
}

// fields are the bytes of a record that are still to be read.
type fields []byte

// record has read take all of a record but its version.
func record(data []byte, read func(*fields)) {
	f := fields(data)
	require(f.u8() == 1, "unknown version")
	read(&f)
	require(len(f) == 0, "%d bytes follow a record", len(f))
}

func (f *fields) take(n uint64) []byte {
	require(n <= uint64(len(*f)), "a record is cut short")
	taken := (*f)[:n]
	*f = (*f)[n:]
	return taken
}

func (f *fields) u8() uint64     { return uint64(f.take(1)[0]) }
func (f *fields) u32() uint64    { return uint64(binary.LittleEndian.Uint32(f.take(4))) }
func (f *fields) u64() uint64    { return binary.LittleEndian.Uint64(f.take(8)) }
func (f *fields) bytes() []byte  { return f.take(f.u64()) }
func (f *fields) string() string { return string(f.bytes()) }
func (f *fields) time() Time     { return Time{int64(f.u64()), uint32(f.u32())} }

func list[T any](f *fields, item func() T) (items []T) {
	for range f.u64() {
		items = append(items, item())
	}
	return items
}

func key(kind byte, number uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte{kind}, number))
}
