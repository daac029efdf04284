package main

import (
	"os"
	"sync"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/qssfs/qssfs/internal/control"
)

// barDelay spares a quick command its bar.
const barDelay = 300 * time.Millisecond

// A progressBar shows the current stage on standard error, if that is a terminal.
type progressBar struct {
	wanted  bool
	started time.Time

	mu     sync.Mutex
	screen *mpb.Progress
	bar    *mpb.Bar
	stage  string
}

func newProgressBar() *progressBar {
	return &progressBar{wanted: isTerminal(os.Stderr), started: time.Now()}
}

func (b *progressBar) update(p control.Progress) {
	if !b.wanted || time.Since(b.started) < barDelay {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.screen == nil || p.Stage != b.stage {
		b.clear()
		b.stage, b.screen = p.Stage, mpb.New(mpb.WithOutput(os.Stderr), mpb.WithWidth(40))
		b.bar = b.screen.AddBar(0, mpb.PrependDecorators(decor.Name(p.Stage)), mpb.AppendDecorators(counter(p.InBytes)))
	}
	b.bar.SetTotal(p.Total, false)
	b.bar.SetCurrent(p.Done)
}

func counter(inBytes bool) decor.Decorator {
	format := count[int64]
	if inBytes {
		format = size[int64]
	}
	return decor.Any(func(s decor.Statistics) string {
		if s.Total <= 0 {
			return format(s.Current)
		}
		return format(s.Current) + " of " + format(s.Total)
	})
}

// clear leaves the terminal as it was. No update may be under way.
func (b *progressBar) clear() {
	if b.screen != nil {
		b.bar.Abort(true)
		b.screen.Wait()
	}
}
