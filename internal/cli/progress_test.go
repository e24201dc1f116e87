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
		erased := 0
		step, done := drawProgress(&screen, "calibrating", 10, func() { erased++ })
		for _, want := range []string{"calibrating, 1m30s left", "calibrating, 1m20s left", "(3/10)"} {
			if !strings.Contains(screen.String(), "calibrating") {
				t.Error("nothing shows before the first step")
			}
			time.Sleep(10 * time.Second)
			if step(); !strings.Contains(screen.String(), want) {
				t.Errorf("%q lacks %q", screen.String(), want)
			}
		}
		for range 7 {
			step()
		}
		early := erased
		if done(); early != 1 || erased != 1 {
			t.Errorf("erased %d times by the last step, and %d in all", early, erased)
		}
	})
}
