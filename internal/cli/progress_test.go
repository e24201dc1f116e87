package cli

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestProgressShowsTheTimeLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var screen strings.Builder
		step, done := drawProgress(&screen, "calibrating", 10, time.Millisecond)
		defer done()
		for _, want := range []string{"calibrating, 1m30s left", "calibrating, 1m20s left"} {
			if !strings.Contains(screen.String(), "calibrating") {
				t.Error("nothing shows before the first step")
			}
			time.Sleep(10 * time.Second)
			if step(); !strings.Contains(screen.String(), want) {
				t.Errorf("%q lacks %q", screen.String(), want)
			}
		}
	})
}
