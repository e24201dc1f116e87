package wire

import (
	"encoding/gob"
	"errors"
	"net"
	"strings"
	"testing"
)

func TestServeRefusesAnotherVersion(t *testing.T) {
	ours, theirs := net.Pipe()
	served := make(chan error)
	go func() {
		served <- Serve(theirs, theirs, func(*Request) (Response, error) { return Response{Version: "1.0"}, nil })
	}()
	encoder, decoder := gob.NewEncoder(ours), gob.NewDecoder(ours)
	for _, version := range []int{Version, Version + 1} {
		if err := encoder.Encode(Request{ID: version, Open: &Open{Version: version}}); err != nil {
			t.Fatal(err)
		}
		var got Response
		if err := decoder.Decode(&got); err != nil {
			t.Fatal(err)
		}
		if got.ID != version || strings.Contains(got.Error, "one release") == (version == Version) {
			t.Errorf("version %d: got %+v", version, got)
		}
	}
	if err := errors.Join(ours.Close(), <-served); err != nil {
		t.Error(err)
	}
}
