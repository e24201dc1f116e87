// Package wire is what qtool and qtool-ort say to each other over a pair of pipes, as gob streams. One process of
// qtool-ort holds one session. Its requests may overlap, and each response bears the ID of its request.
package wire

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"qtool/internal/tensor"
)

// Version changes whenever the messages do.
const Version = 1

// Request holds one of Open, Run and EndProfile.
type Request struct {
	ID         int
	Open       *Open
	Run        *Run
	EndProfile bool
}

// Open loads the library, and a model if one is named. It comes first.
type Open struct {
	Version         int
	Library, Model  string
	Provider        string
	ProviderOptions map[string]string
	CustomOps       []string
	Threads         int
	// Profile, if set, is the start of the path at which the runtime records the kernels that it runs.
	Profile string
}

// Run computes outputs from a feed.
type Run struct {
	Inputs, Outputs []string
	Feed            []*tensor.Tensor
	// Timings, if above zero, asks for that many runs and the time of the fastest, in place of the outputs.
	Timings int
}

// Response answers one request.
type Response struct {
	ID    int
	Error string
	// Version is the runtime's.
	Version string
	// Outputs has the type Absent for anything but a tensor of numbers that take whole bytes.
	Outputs []*tensor.Tensor
	Fastest time.Duration
	// Profile is the path of the finished profile.
	Profile string
}

// Serve answers requests side by side. It returns as soon as in ends, so that a stuck runtime never outlives qtool.
func Serve(in io.Reader, out io.Writer, answer func(*Request) (Response, error)) error {
	decoder, encoder := gob.NewDecoder(in), gob.NewEncoder(out)
	var writing sync.Mutex
	for {
		request := new(Request)
		err := decoder.Decode(request)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		go func() {
			response := respond(request, answer)
			writing.Lock()
			defer writing.Unlock()
			_ = encoder.Encode(response) // it fails only when qtool has gone, and then in ends too
		}()
	}
}

func respond(request *Request, answer func(*Request) (Response, error)) Response {
	if request.Open != nil && request.Open.Version != Version {
		return Response{ID: request.ID, Error: fmt.Sprintf(
			"qtool speaks protocol %d and qtool-ort %d; take both from one release", request.Open.Version, Version)}
	}
	response, err := answer(request)
	if err != nil {
		response = Response{Error: err.Error()}
	}
	response.ID = request.ID
	return response
}
