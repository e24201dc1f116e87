package ort

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"qtool/internal/ort/wire"
)

// ErrCrashed and ErrHung mark the failures that are no refusal by the runtime.
var (
	ErrCrashed = errors.New("ONNX Runtime crashed")
	ErrHung    = errors.New("ONNX Runtime hung")
)

// process is one running qtool-ort. Its calls may overlap.
type process struct {
	timeout time.Duration
	// stop kills the process, and its first cause is the error of every call from then on.
	stop context.CancelCauseFunc
	// ended is closed once the process has gone and failure is set.
	ended   chan struct{}
	failure error

	writing sync.Mutex
	encoder *gob.Encoder

	mu      sync.Mutex
	lastID  int
	waiting map[int]chan *wire.Response
}

func start(program string, timeout time.Duration) (*process, error) {
	alive, stop := context.WithCancelCause(context.Background())
	p := &process{timeout: timeout, stop: stop, ended: make(chan struct{}), waiting: map[int]chan *wire.Response{}}
	cmd, said := exec.CommandContext(alive, program), new(lastWords)
	cmd.Env = append(os.Environ(), "ORT_DISABLE_TELEMETRY=1")
	cmd.Stderr = said
	cmd.WaitDelay = time.Second // a child of the runtime's may hold the pipes open
	requests, errIn := cmd.StdinPipe()
	responses, errOut := cmd.StdoutPipe()
	err := errors.Join(errIn, errOut)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		stop(nil)
		return nil, fmt.Errorf("cannot start qtool-ort, which needs the system's C library: %w", err)
	}
	p.encoder = gob.NewEncoder(requests)
	go func() {
		if err := p.deliver(responses); !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			stop(fmt.Errorf("%s gave an answer that qtool cannot read; take both from one release: %w", program, err))
		}
		_ = cmd.Wait() // the state tells how it ended
		stop(fmt.Errorf("%w (%s)%s", ErrCrashed, cmd.ProcessState, said))
		p.failure = context.Cause(alive)
		close(p.ended)
	}()
	return p, nil
}

// deliver hands each response to the call that waits for it.
func (p *process) deliver(responses io.Reader) error {
	decoder := gob.NewDecoder(responses)
	for {
		response := new(wire.Response)
		if err := decoder.Decode(response); err != nil {
			return err
		}
		p.mu.Lock()
		caller := p.waiting[response.ID]
		delete(p.waiting, response.ID)
		p.mu.Unlock()
		if caller == nil {
			return fmt.Errorf("no request has the number %d", response.ID)
		}
		caller <- response
	}
}

// call kills the process if ctx ends or the answer is overdue, since a run cannot be taken back.
func (p *process) call(ctx context.Context, request wire.Request) (*wire.Response, error) {
	overdue := time.AfterFunc(p.timeout, func() {
		p.stop(fmt.Errorf("%w: it gave no answer in %s, and was stopped; --runtime-timeout allows more", ErrHung, p.timeout))
	})
	defer overdue.Stop()
	forget := context.AfterFunc(ctx, func() { p.stop(ctx.Err()) })
	defer forget()

	answer := make(chan *wire.Response, 1)
	p.mu.Lock()
	p.lastID++
	request.ID = p.lastID
	p.waiting[request.ID] = answer
	p.mu.Unlock()

	p.writing.Lock()
	err := p.encoder.Encode(request)
	p.writing.Unlock()
	// A broken pipe means that the process is ending, and how it ends says more.
	if err != nil && !errors.As(err, new(*os.PathError)) {
		p.stop(err)
	}
	select {
	case response := <-answer:
		if response.Error != "" {
			return nil, errors.New("ONNX Runtime: " + response.Error)
		}
		return response, nil
	case <-p.ended:
		// An interrupt at the terminal reaches both programs.
		return nil, cmp.Or(ctx.Err(), p.failure)
	}
}

func (p *process) close() {
	p.stop(errors.New("the session is closed"))
	<-p.ended
}

// lastWords keeps the end of what a process prints.
type lastWords struct{ text []byte }

// keptBytes reach back past the stacks that Go prints after a fault, and shownLines of what precedes those are shown.
const keptBytes, shownLines = 1 << 18, 3

func (w *lastWords) Write(p []byte) (int, error) {
	w.text = append(w.text, p...)
	w.text = w.text[max(0, len(w.text)-keptBytes):]
	return len(p), nil
}

func (w *lastWords) String() string {
	text, _, _ := strings.Cut(string(w.text), "\nPC=")
	text = strings.TrimSpace(text)
	if text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	return ": " + strings.Join(lines[max(0, len(lines)-shownLines):], "; ")
}
