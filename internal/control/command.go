// Package control holds the commands that act on a store, and the socket that
// carries them to a daemon. Each command is written once. It runs inside the
// daemon when one has the store, and otherwise in the calling process.
package control

import (
	"context"
	"encoding/gob"
	"errors"
	"io"

	"github.com/qssfs/qssfs/internal/store"
)

// A Command takes arguments A and gives a report R. Both cross the socket as
// gob, which unlike JSON leaves file names as the bytes they are.
type Command[A, R any] struct {
	name   string
	writes func(A) bool
	alone  alone[A, R]
}

// alone runs a command in this process, on a store that no daemon has.
type alone[A, R any] func(ctx context.Context, dir string, opt store.Options, out Output, args A) (R, error)

// A Session is what a running command has to work with.
type Session struct {
	Store *store.Store
	Output
}

// Output takes what a command produces before its report.
type Output struct {
	Data     io.Writer
	Progress func(Progress) // safe for concurrent use
}

// Progress is how far one stage of a command has come.
type Progress struct {
	Stage       string
	Done, Total int64
	InBytes     bool
}

// handlers runs each command for the server, by name.
var handlers = map[string]func(context.Context, Session, *gob.Decoder, func()) (any, error){}

func define[A, R any](name string, writes func(A) bool, run func(context.Context, Session, A) (R, error)) Command[A, R] {
	handlers[name] = func(ctx context.Context, s Session, in *gob.Decoder, decoded func()) (any, error) {
		var args A
		if err := in.Decode(&args); err != nil {
			return nil, err
		}
		decoded()
		return run(ctx, s, args)
	}
	return Command[A, R]{name, writes, func(ctx context.Context, dir string, opt store.Options, out Output, args A) (report R, err error) {
		st, err := store.Open(dir, opt)
		if err != nil {
			return report, err
		}
		report, err = run(ctx, Session{st, out}, args)
		return report, errors.Join(err, st.Close())
	}}
}

// whenClosed leaves the opening to the engine, for a command that has work to do
// on a store that is too damaged to open.
func (c Command[A, R]) whenClosed(run alone[A, R]) Command[A, R] {
	c.alone = run
	return c
}

func always[A any](A) bool { return true }
func never[A any](A) bool  { return false }

// Run carries the command out on the target's store. Cancelling ctx stops it
// wherever it runs.
func (c Command[A, R]) Run(ctx context.Context, t Target, opt store.Options, args A, out Output) (report R, err error) {
	if out.Progress == nil {
		out.Progress = func(Progress) {}
	}
	opt.ReadOnly = !c.writes(args)
	conn, err := Reach(ctx, t, func() (err error) {
		report, err = c.alone(ctx, t.Store, opt, out, args)
		return err
	})
	if conn != nil {
		defer conn.Close()
		err = conn.call(ctx, c.name, args, out, &report)
	}
	return report, err
}
