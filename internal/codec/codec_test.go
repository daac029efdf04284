package codec

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"testing"
)

type sample struct {
	flag       bool
	small      uint32
	signed     int64
	fixed      [2]byte
	data       []byte
	name, text string
	list       []uint32
}

func (s *sample) Layout(c *Codec) {
	c.Begin("sample")
	c.Bool(&s.flag, "flag")
	U32(c, &s.small)
	U64(c, &s.signed)
	c.Fixed(s.fixed[:])
	c.Bytes(&s.data, "data")
	c.String(&s.name, "name")
	c.Text(&s.text, "text")
	List(c, &s.list, 4, "list")
	for i := range s.list {
		U32(c, &s.list[i])
	}
}

const (
	one    = "\x01\x00\x00\x00\x00\x00\x00\x00"
	golden = "\x01" + "\x01" + "\x04\x03\x02\x01" + "\xfe\xff\xff\xff\xff\xff\xff\xff" + "ab" +
		one + "d" + one + "\xff" + one + "t" + one + "\x07\x00\x00\x00"
)

func TestGoldenBytesBothWays(t *testing.T) {
	for stored, want := range map[string]sample{
		golden:                                 {true, 0x01020304, -2, [2]byte{'a', 'b'}, []byte("d"), "\xff", "t", []uint32{7}},
		"\x01" + strings.Repeat("\x00", 15+32): {},
	} {
		got := sample{data: []byte("old"), list: []uint32{1}}
		if err := Decode([]byte(stored), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("decoded %+v, %v", got, err)
		}
		if b := Append([]byte("x"), &want); string(b) != "x"+stored {
			t.Errorf("encoded %q", b)
		}
	}
}

func TestEachFaultHasItsOwnError(t *testing.T) {
	with := func(at int, b string) string { return golden[:at] + b + golden[at+1:] }
	for stored, want := range map[string]string{
		golden[:4]:       "truncated: needed 6 bytes, got 4",
		golden + "xy":    "2 trailing bytes",
		with(0, "\x00"):  "unknown version 0",
		with(1, "\x02"):  "invalid flag",
		with(42, "\xff"): "invalid UTF-8 in text",
		with(23, "\x80"): "length overflow in data",
		with(50, "\x40"): "length overflow in list",
		with(47, "\x01"): "truncated: needed 17179869239 bytes, got 55",
	} {
		if err := Decode([]byte(stored), new(sample)); !errors.Is(err, ErrCorrupt) || err.Error() != "corrupt sample record: "+want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	for n := range len(golden) {
		var e *Error
		if err := Decode([]byte(golden[:n]), new(sample)); !errors.As(err, &e) || e.Fault != Truncated || e.Got != uint64(n) {
			t.Errorf("cut to %d bytes: got %v", n, err)
		}
	}
}

func TestChecksumIsCRC32C(t *testing.T) {
	if got := Checksum(Checksum(0, []byte("1234")), []byte("56789")); got != 0xe3069283 {
		t.Errorf("got %#x", got)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(golden))
	f.Fuzz(func(t *testing.T, data []byte) {
		var s sample
		err := Decode(data, &s)
		if 4*len(s.list) > len(data) {
			t.Errorf("%d bytes made a list of %d", len(data), len(s.list))
		}
		if err == nil && !bytes.Equal(Append(nil, &s), data) || err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrNewer) {
			t.Errorf("decoded %+v, %v", s, err)
		}
	})
}
