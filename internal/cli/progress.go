package cli

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"qtool/internal/text"
)

func progressOf(cmd *cobra.Command) text.Progress {
	return func(label string, total int) (step, done func()) { return newProgress(cmd, label, total) }
}

// barShown is set while the terminal has a bar, since a task within that one would draw over it.
var barShown atomic.Bool

// newProgress shows a bar of total steps when standard error is a terminal.
func newProgress(cmd *cobra.Command, label string, total int) (step, done func()) {
	stream, isFile := cmd.ErrOrStderr().(*os.File)
	if !isFile || !term.IsTerminal(int(stream.Fd())) || total == 0 || barShown.Swap(true) {
		return func() {}, func() {}
	}
	return drawProgress(stream, label, total, func() { barShown.Store(false) })
}

// redrawAfter keeps quick steps from spending their time on the terminal.
const redrawAfter = 100 * time.Millisecond

// drawProgress shows the label at once, and the time left from the first step on. The last step erases the bar as done
// does, so that the next task can have one, and erased is told of that once.
func drawProgress(w io.Writer, label string, total int, erased func()) (step, done func()) {
	bar := progressbar.NewOptions(total, progressbar.OptionSetWriter(w), progressbar.OptionSetDescription(label),
		progressbar.OptionShowCount(), progressbar.OptionSetWidth(20), progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false))
	// A bar that cannot be drawn is no reason to stop the work.
	done = sync.OnceFunc(func() {
		_ = bar.Clear()
		erased()
	})
	var mu sync.Mutex
	start, drawn, finished := time.Now(), time.Now(), 0
	return func() {
		mu.Lock()
		defer mu.Unlock()
		if finished++; finished >= total {
			done()
		} else if time.Since(drawn) >= redrawAfter {
			drawn = time.Now()
			left := time.Since(start) / time.Duration(finished) * time.Duration(total-finished)
			_ = bar.Set(finished)
			bar.Describe(fmt.Sprintf("%s, %s left", label, left.Round(time.Second)))
		}
	}, done
}
