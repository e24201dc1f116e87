// Package ort runs models in the user's ONNX Runtime. Each session is a process of qtool-ort, so a crash or a hang of
// the runtime is an error like any other.
package ort

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/ort/wire"
	"qtool/internal/runner"
	"qtool/internal/tensor"
)

// Config says which runtime to use, and how.
type Config struct {
	// Program is qtool-ort, and Library ONNX Runtime's shared library.
	Program, Library string
	// Provider is in lower case, as in cpu and cuda.
	Provider        string
	ProviderOptions map[string]string
	CustomOps       []string
	// Timeout bounds the loading of a model, and each run.
	Timeout time.Duration
}

// Runtime opens sessions, for one goroutine at a time. It is a runner.Runner.
type Runtime struct {
	Config
	Version string

	// folder holds the models and profiles of the sessions.
	folder   string
	sessions []*Session
}

// Start makes sure that the library, the provider and the custom operators load.
func Start(ctx context.Context, config Config) (*Runtime, error) {
	r := &Runtime{Config: config}
	p, version, err := r.launch(ctx, wire.Open{})
	if err != nil {
		return nil, err
	}
	p.close()
	r.Version = version
	r.folder, err = os.MkdirTemp("", "qtool-ort-")
	return r, err
}

func (r *Runtime) launch(ctx context.Context, open wire.Open) (p *process, version string, err error) {
	p, err = start(r.Program, r.Timeout)
	if err != nil {
		return nil, "", err
	}
	open.Version, open.Library, open.CustomOps = wire.Version, r.Library, r.CustomOps
	open.Provider, open.ProviderOptions = r.Provider, r.ProviderOptions
	response, err := p.call(ctx, wire.Request{Open: &open})
	if err != nil {
		p.close()
		return nil, "", err
	}
	return p, response.Version, nil
}

// Close ends every session. A nil runtime has none.
func (r *Runtime) Close() error {
	if r == nil {
		return nil
	}
	for _, s := range r.sessions {
		s.Close()
	}
	return os.RemoveAll(r.folder)
}

// Options say how to open a session.
type Options struct {
	// Taps become extra outputs, so they must lie in the main graph, and they prevent any fusion that would hide them.
	Taps []*ir.Value
	// Threads is how many cores one operator may use; 0 means 1.
	Threads int
	// Profile records the kernels that run, for Session.Kernels.
	Profile bool
	// File, if set, holds the model and is loaded as it is. It cannot be tapped.
	File string
}

// Session is a loaded model. Any number of goroutines may run it.
type Session struct {
	process *process
	close   func()
	// fetched names the model's own outputs, which number outputs, and then the other tapped values.
	inputs, fetched []string
	outputs         int
	// taps has the index in fetched of each tap.
	taps []int
}

// Compile implements runner.Runner. The workers' samples run side by side on one thread each, so that no result
// depends on the number of jobs.
func (r *Runtime) Compile(ctx context.Context, m *ir.Model, opts engine.Options) (runner.Program, error) {
	if opts.Inputs != nil || opts.Outputs != nil {
		return nil, errors.New("internal error: the runtime runs whole models only")
	}
	s, err := r.Open(ctx, m, Options{Taps: opts.Taps})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Open loads m, which it does not change.
func (r *Runtime) Open(ctx context.Context, m *ir.Model, opts Options) (*Session, error) {
	s := &Session{inputs: names(m.Graph.Feeds()), fetched: names(m.Graph.Outputs()), outputs: len(m.Graph.Outputs())}
	m, err := s.withTaps(m, opts.Taps)
	if err != nil {
		return nil, err
	}
	folder, err := os.MkdirTemp(r.folder, "")
	if err != nil {
		return nil, err
	}
	open := wire.Open{Model: filepath.Join(folder, "model.onnx"), Threads: max(opts.Threads, 1)}
	if opts.Profile {
		open.Profile = filepath.Join(folder, "profile")
	}
	if opts.File != "" {
		open.Model = opts.File
	} else if _, err := onnxio.Save(m, open.Model, onnxio.SaveOptions{}); err != nil {
		return nil, err
	}
	s.process, _, err = r.launch(ctx, open)
	if err != nil {
		return nil, err
	}
	s.close = sync.OnceFunc(func() {
		s.process.close()
		_ = os.RemoveAll(folder) // Runtime.Close tries again, and reports a failure
	})
	r.sessions = append(r.sessions, s)
	return s, nil
}

// withTaps returns a copy of m that has each tap among its outputs.
func (s *Session) withTaps(m *ir.Model, taps []*ir.Value) (*ir.Model, error) {
	tapped := m.Clone()
	values, outputs := tapped.ValuesByName(), slices.Clone(tapped.Graph.Outputs())
	for _, v := range taps {
		if v.Graph() != m.Graph {
			return nil, fmt.Errorf("ONNX Runtime cannot show %q, which lies inside an If, a Loop or a Scan; use qtool's engine, or --exclude those layers", v.Name)
		}
		if !slices.Contains(s.fetched, v.Name) {
			s.fetched, outputs = append(s.fetched, v.Name), append(outputs, values[v.Name])
		}
		s.taps = append(s.taps, slices.Index(s.fetched, v.Name))
	}
	tapped.Graph.SetOutputs(outputs...)
	return tapped, nil
}

func names(values []*ir.Value) []string {
	list := make([]string, len(values))
	for i, v := range values {
		list[i] = v.Name
	}
	return list
}

// Close ends the session.
func (s *Session) Close() { s.close() }

// NewWorker implements runner.Program.
func (s *Session) NewWorker() runner.Worker { return s }

// RunContext implements runner.Worker.
func (s *Session) RunContext(ctx context.Context, feed []*tensor.Tensor, tap func(int, *tensor.Tensor)) ([]*tensor.Tensor, error) {
	response, err := s.run(ctx, feed, 0)
	if err != nil {
		return nil, err
	}
	if len(response.Outputs) != len(s.fetched) {
		return nil, fmt.Errorf("qtool-ort gave %d outputs for %d", len(response.Outputs), len(s.fetched))
	}
	for index, at := range s.taps {
		if t := response.Outputs[at]; tap != nil && t.Type != tensor.Absent {
			tap(index, t)
		}
	}
	return slices.Clone(response.Outputs[:s.outputs]), nil
}

// Time returns the time of the fastest of some runs, as measured beside the runtime, without the pipes.
func (s *Session) Time(ctx context.Context, feed []*tensor.Tensor, runs int) (time.Duration, error) {
	response, err := s.run(ctx, feed, runs)
	if err != nil {
		return 0, err
	}
	return response.Fastest, nil
}

func (s *Session) run(ctx context.Context, feed []*tensor.Tensor, timings int) (*wire.Response, error) {
	return s.process.call(ctx, wire.Request{Run: &wire.Run{Inputs: s.inputs, Outputs: s.fetched, Feed: feed, Timings: timings}})
}
