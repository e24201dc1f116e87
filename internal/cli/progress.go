package cli

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"qtool/internal/text"
)

func progressOf(cmd *cobra.Command) text.Progress {
	return func(label string, total int) (step, done func()) { return newProgress(cmd, label, total) }
}

// newProgress shows a bar of total steps when standard error is a terminal.
func newProgress(cmd *cobra.Command, label string, total int) (step, done func()) {
	stream, isFile := cmd.ErrOrStderr().(*os.File)
	if !isFile || !term.IsTerminal(int(stream.Fd())) || total == 0 {
		return func() {}, func() {}
	}
	bar := progressbar.NewOptions(total, progressbar.OptionSetWriter(stream), progressbar.OptionSetDescription(label),
		progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish(),
		progressbar.OptionSetWidth(30))
	// A bar that cannot be drawn is no reason to stop the work.
	return func() { _ = bar.Add(1) }, func() { _ = bar.Clear() }
}
