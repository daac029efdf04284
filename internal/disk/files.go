package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// Sync flushes a file or a directory, and marks a failure as a FlushError.
func Sync(f interface{ Sync() error }) error {
	if err := f.Sync(); err != nil {
		return &FlushError{err}
	}
	return nil
}

// MakeSub opens a subdirectory, first creating it if it is missing. Its name is
// durable either way: whoever else made it may not have lived to flush it.
func MakeSub(d Dir, name string) (Dir, error) {
	if err := d.Mkdir(name); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := Sync(d); err != nil {
		return nil, err
	}
	return d.Sub(name)
}

// ReadFile returns all of a file.
func ReadFile(d Dir, name string) (_ []byte, err error) {
	f, err := d.Open(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, info.Size)
	_, err = io.ReadFull(io.NewSectionReader(f, 0, info.Size), data)
	return data, err
}

// TempSuffix ends the name under which WriteFile prepares a file.
const TempSuffix = ".new"

// WriteFile durably replaces a file. A crash leaves the old content or the new,
// and perhaps the name with TempSuffix.
func WriteFile(d Dir, name string, data []byte) error {
	f, err := d.Open(name+TempSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := d.Rename(name+TempSuffix, name); err != nil {
		return err
	}
	return Sync(d)
}
