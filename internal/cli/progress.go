package cli

import (
	"fmt"
	"io"
	"os"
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
	step, erase := drawProgress(stream, label, total, 100*time.Millisecond)
	return step, func() {
		erase()
		barShown.Store(false)
	}
}

// drawProgress shows the label at once, and the time left from the first step on, at most once in a pause.
func drawProgress(w io.Writer, label string, total int, pause time.Duration) (step, done func()) {
	bar := progressbar.NewOptions(total, progressbar.OptionSetWriter(w), progressbar.OptionSetDescription(label),
		progressbar.OptionShowCount(), progressbar.OptionThrottle(pause), progressbar.OptionClearOnFinish(),
		progressbar.OptionSetWidth(20), progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false))
	start := time.Now()
	// A bar that cannot be drawn is no reason to stop the work.
	return func() {
		finished := bar.State().CurrentNum + 1
		left := time.Since(start) / time.Duration(finished) * time.Duration(max(int64(total)-finished, 0))
		bar.Describe(fmt.Sprintf("%s, %s left", label, left.Round(time.Second)))
		_ = bar.Add(1)
	}, func() { _ = bar.Clear() }
}
