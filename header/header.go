// Package header owns the 32 bytes that make a directory a store, and the
// choice between creating a store and opening one.
package header

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/qssfs/qssfs/internal/codec"
)

const (
	// FileName is the header's copy beside the database directory.
	FileName = "store_header.bin"
	// Key is the header's name in the metadata.
	Key = "_STORE_HEADER"
	// Size is the header's length in bytes.
	Size = 32
	// Version is the only version of the format.
	Version = 1
	// Blake3 is the only hash algorithm.
	Blake3 = 1

	magic    = "QSST"
	reserved = 16 // zeros at the end
)

// The reasons to refuse a header.
var (
	ErrBadMagic           = errors.New("bad magic in the store header")
	ErrUnsupportedVersion = errors.New("unsupported store version")
	ErrUnknownAlgorithm   = errors.New("unknown hash algorithm")
	ErrUnsupportedWidth   = errors.New("unsupported hash width")
	ErrWrongLength        = errors.New("wrong length of the store header")
	ErrReservedBytes      = errors.New("reserved bytes of the store header are not zero")
)

// Header is written once, when a store is created. Headers from New and Parse
// can be compared with ==.
type Header struct {
	Version uint16
	Algo    uint8
	Width   uint8 // bytes in a block id
	Created time.Time
}

// New returns the header of a store that is created now.
func New(width uint8, now time.Time) Header {
	return Header{Version: Version, Algo: Blake3, Width: width, Created: time.Unix(now.Unix(), 0).UTC()}
}

// Bytes returns the stored form.
func (h Header) Bytes() []byte {
	b := binary.LittleEndian.AppendUint16([]byte(magic), h.Version)
	b = append(b, h.Algo, h.Width)
	b = binary.LittleEndian.AppendUint64(b, uint64(h.Created.Unix()))
	return append(b, make([]byte, reserved)...)
}

// Parse is the inverse of Bytes.
func Parse(b []byte) (Header, error) {
	// Magic and version come before length, which another version may change.
	if len(b) >= 4 && string(b[:4]) != magic {
		return Header{}, fmt.Errorf("%w: found %q, want %q", ErrBadMagic, b[:4], magic)
	}
	if len(b) >= 6 {
		if version := binary.LittleEndian.Uint16(b[4:]); version > Version {
			return Header{}, fmt.Errorf("%w %d: %w", ErrUnsupportedVersion, version, codec.ErrNewer)
		} else if version < Version {
			return Header{}, fmt.Errorf("%w %d: the first is %d", ErrUnsupportedVersion, version, Version)
		}
	}
	switch {
	case len(b) != Size:
		return Header{}, fmt.Errorf("%w: it must be %d bytes", ErrWrongLength, Size)
	case b[6] != Blake3:
		return Header{}, fmt.Errorf("%w %d: this qssfs knows %d (BLAKE3)", ErrUnknownAlgorithm, b[6], Blake3)
	case b[7] != 16 && b[7] != 32:
		return Header{}, fmt.Errorf("%w %d: it must be 16 or 32", ErrUnsupportedWidth, b[7])
	case [reserved]byte(b[Size-reserved:]) != [reserved]byte{}:
		return Header{}, ErrReservedBytes
	}
	return New(b[7], time.Unix(int64(binary.LittleEndian.Uint64(b[8:])), 0)), nil
}

// String describes a valid header: "QSST v1 blake3/32".
func (h Header) String() string { return fmt.Sprintf("%s v%d blake3/%d", magic, h.Version, h.Width) }
