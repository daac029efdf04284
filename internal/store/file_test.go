package store

import (
	"fmt"
	"testing"
)

func TestClosedFilesSurviveCloseAndKill(t *testing.T) {
	atBothWidths(t, func(t *testing.T, r *rig) {
		files := map[string][]byte{}
		for round, end := range []func(){r.close, r.kill, r.kill} {
			for i, size := range []int{0, 1, 300, 5000, 100 << 10, 3 << 20, 35 << 20} {
				for kind, content := range []func(byte, int) []byte{random, text} {
					name := fmt.Sprint("f", round, "-", i, "-", kind)
					files[name] = content(byte(len(files)), size>>(2*kind))
					r.write(name, files[name])
					r.requireContent(name, files[name])
				}
			}
			end()
			r.open()
			for name, want := range files {
				r.requireContent(name, want)
			}
		}
	})
}
