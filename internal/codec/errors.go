package codec

import (
	"errors"
	"fmt"
)

// ErrCorrupt is what every report of damaged stored bytes wraps.
var ErrCorrupt = errors.New("corrupt")

// ErrNewer is what a refusal of a later format wraps. That is not damage, so
// nothing tries to mend it.
var ErrNewer = errors.New("it needs a newer qssfs")

// Corruptf describes damage in an error that wraps ErrCorrupt.
func Corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

// Fault is a way in which a record fails to decode.
type Fault uint8

// The faults. Each comment names the fields of Error that it fills.
const (
	Truncated      Fault = iota + 1 // Needed, Got
	TrailingBytes                   // Got: how many
	InvalidUTF8                     // Field
	UnknownType                     // Got
	InvalidIDWidth                  // Got
	LengthOverflow                  // Field
	UnknownVersion                  // Got
	InvalidValue                    // Field
)

// Error says why a record did not decode. It is an ErrCorrupt, or for a later version
// an ErrNewer: callers verify a checksum first, so such a version was meant.
type Error struct {
	Record      string
	Fault       Fault
	Field       string
	Needed, Got uint64
}

func (e *Error) Error() string {
	if e.newer() {
		return fmt.Sprintf("%s record of version %d: %v", e.Record, e.Got, ErrNewer)
	}
	var why string
	switch e.Fault {
	case Truncated:
		why = fmt.Sprintf("truncated: needed %d bytes, got %d", e.Needed, e.Got)
	case TrailingBytes:
		why = fmt.Sprintf("%d trailing bytes", e.Got)
	case InvalidUTF8:
		why = "invalid UTF-8 in " + e.Field
	case UnknownType:
		why = fmt.Sprintf("unknown object type %d", e.Got)
	case InvalidIDWidth:
		why = fmt.Sprintf("invalid id width %d", e.Got)
	case LengthOverflow:
		why = "length overflow in " + e.Field
	case UnknownVersion:
		why = fmt.Sprintf("unknown version %d", e.Got)
	case InvalidValue:
		why = "invalid " + e.Field
	}
	return fmt.Sprintf("corrupt %s record: %s", e.Record, why)
}

func (e *Error) newer() bool { return e.Fault == UnknownVersion && e.Got > Version }

func (e *Error) Unwrap() error {
	if e.newer() {
		return ErrNewer
	}
	return ErrCorrupt
}
