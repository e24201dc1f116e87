package main

import (
	"errors"
	"strings"
	"testing"
)

func TestExitStatuses(t *testing.T) {
	for _, c := range []struct {
		byHand  bool
		failure error
		status  int
		message string
	}{{false, nil, 0, ""}, {false, errors.New("broken pipe"), 1, "broken pipe"}, {true, nil, 2, "started by qtool"}} {
		var stderr strings.Builder
		status := run(c.byHand, func() error { return c.failure }, &stderr)
		if status != c.status || !strings.Contains(stderr.String(), c.message) {
			t.Errorf("%+v: got %d and %q", c, status, stderr.String())
		}
	}
}
