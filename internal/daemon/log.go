package daemon

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// maxLogBytes is the size at which a log replaces its one predecessor.
const maxLogBytes = 8 << 20

// defaultLogFile is shared by all of a user's daemons. It is outside the store,
// which may be read-only, full or failing just when there is something to say.
func defaultLogFile() string {
	state := os.Getenv("XDG_STATE_HOME")
	switch {
	case state != "":
	case os.Geteuid() == 0:
		state = "/var/log"
	default:
		state = filepath.Join(os.Getenv("HOME"), ".local/state")
	}
	return filepath.Join(state, "qssfs/qssfs.log")
}

// A logWriter writes to standard error, which after moveTo is a file. The
// runtime's crash reports then go there too.
type logWriter struct {
	mu   sync.Mutex
	path string
}

func (w *logWriter) moveTo(path string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	w.path = path
	return w.reopen()
}

// Write opens the file anew, since another daemon or logrotate may have moved it.
func (w *logWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.path != "" {
		_ = w.reopen() // the file that is open still serves
	}
	return os.Stderr.Write(line)
}

func (w *logWriter) reopen() error {
	if info, err := os.Lstat(w.path); err == nil && info.Mode().IsRegular() && info.Size() >= maxLogBytes {
		if err := os.Rename(w.path, w.path+".1"); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(w.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(unix.Dup3(int(f.Fd()), unix.Stderr, 0), f.Close())
}
