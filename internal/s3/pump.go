package s3

import (
	"errors"
	"io"

	"github.com/qssfs/qssfs/internal/pool"
)

const (
	// step is how much of a body is moved at once.
	step = 256 << 10
	// hashBacklog is how many steps may wait for a hash.
	hashBacklog = 3
)

// pump copies a body of exactly size bytes to w and to each hash, and reads on to its
// end. The hashes of a long one run beside the reader and each other, as a chain that
// the buffers pass along.
func pump(w io.Writer, body io.Reader, size uint64, hashes []io.Writer) error {
	done := func(buf []byte) {
		for _, h := range hashes {
			_, _ = h.Write(buf) // a hash never fails
		}
		pool.Put(buf)
	}
	if size > step {
		var wait func()
		done, wait = hashBeside(hashes)
		defer wait()
	}
	for size > 0 {
		buf := pool.Get(int(min(size, step)))
		size -= uint64(len(buf))
		_, err := io.ReadFull(body, buf)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = errIncompleteBody
		} else if err == nil {
			_, err = w.Write(buf)
		}
		if done(buf); err != nil {
			return err
		}
	}
	switch _, err := io.ReadFull(body, make([]byte, 1)); {
	case err == nil:
		return errIncompleteBody
	case !errors.Is(err, io.EOF):
		return err
	}
	return nil
}

// hashBeside returns how to have a buffer hashed and recycled, and how to wait for the last.
func hashBeside(hashes []io.Writer) (add func([]byte), wait func()) {
	first, ended := make(chan []byte, hashBacklog), make(chan struct{})
	in := first
	for i, h := range hashes {
		from, next := in, make(chan []byte, 1)
		pass, end := func(buf []byte) { next <- buf }, func() { close(next) }
		if i == len(hashes)-1 {
			pass, end = pool.Put, func() { close(ended) }
		}
		go func() {
			defer end()
			for buf := range from {
				_, _ = h.Write(buf) // a hash never fails
				pass(buf)
			}
		}()
		in = next
	}
	return func(buf []byte) { first <- buf }, func() { close(first); <-ended }
}
