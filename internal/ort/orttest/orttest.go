// Package orttest stands in for qtool-ort in tests, which need no ONNX Runtime: the test binary starts itself, and
// answers with the engine.
package orttest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/ort"
	"qtool/internal/ort/wire"
)

// The libraries that the stand-in can be asked for, each with its own way of running a model.
const (
	Sound    = "sound"
	Crashing = "crashing"
	Hanging  = "hanging"
	Garbling = "garbling"
	Refusing = "refusing"
	// DropsBias leaves out the bias of every quantized Conv that has no padding.
	DropsBias = "drops-bias"
)

const serving = "QTOOL_TEST_AS_ORT"

// Main is the body of a TestMain.
func Main(m *testing.M) {
	if os.Getenv(serving) == "" {
		os.Exit(m.Run())
	}
	if err := wire.Serve(os.Stdin, os.Stdout, new(standIn).answer); err != nil {
		panic(err)
	}
}

// Start returns a runtime that is closed with the test. The test's name must start with TestProcess.
func Start(t *testing.T, library string) *ort.Runtime {
	t.Setenv(serving, "1")
	r, err := ort.Start(t.Context(), ort.Config{Program: os.Args[0], Library: library, Provider: "cpu", Timeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

type standIn struct {
	*wire.Open
	model *ir.Model
	plan  *engine.Plan
}

func (s *standIn) answer(request *wire.Request) (wire.Response, error) {
	switch {
	case request.Open != nil:
		s.Open = request.Open
		return wire.Response{Version: "0.1"}, s.load()
	case request.EndProfile:
		return wire.Response{Profile: s.Profile}, s.writeProfile()
	}
	switch s.Library {
	case Crashing:
		fmt.Fprintln(os.Stderr, "last words")
		os.Exit(7)
	case Hanging:
		time.Sleep(time.Hour)
	case Garbling:
		fmt.Print("\x03no message")
	case Refusing:
		return wire.Response{}, errors.New("refused")
	}
	outputs, err := s.plan.NewWorker().Run(request.Run.Feed, nil)
	// A run takes a millisecond a node, so that tests know the speed.
	return wire.Response{Outputs: outputs, Fastest: time.Duration(s.model.Graph.Len()) * time.Millisecond}, err
}

func (s *standIn) load() error {
	if s.Model == "" {
		return nil
	}
	file, err := onnxio.Load(s.Model)
	if err != nil {
		return err
	}
	s.model = file.Model
	for n := range s.model.Nodes() {
		if s.Library == DropsBias && n.Is("Conv") && n.Attr("pads") == nil && n.Input(0).Producer().Is("DequantizeLinear") {
			n.SetInputs(n.Input(0), n.Input(1))
		}
	}
	s.plan, err = engine.Compile(s.model, engine.Options{})
	return err
}

func (s *standIn) writeProfile() error {
	var events []map[string]any
	for n := range s.model.Nodes() {
		args := map[string]string{"op_name": n.Op, "provider": "CPUExecutionProvider"}
		events = append(events, map[string]any{"name": n.Name + "_kernel_time", "args": args})
	}
	profile, err := json.Marshal(events)
	return errors.Join(err, os.WriteFile(s.Profile, profile, 0o600))
}
