package capi

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"time"
	"unsafe"

	"qtool/internal/ort/wire"
	"qtool/internal/tensor"
)

// Serve answers qtool's requests on the standard streams until it hangs up.
func Serve() error {
	out, err := takeStdout()
	if err != nil {
		return err
	}
	return wire.Serve(os.Stdin, out, new(session).answer)
}

// session lasts as long as the process, so what it makes once is never freed.
type session struct {
	*api
	handle, allocator handle
}

func (s *session) answer(request *wire.Request) (response wire.Response, err error) {
	switch {
	case request.Open != nil:
		s.api, response.Version, err = load(request.Open.Library)
		if err != nil {
			return response, err
		}
		return response, s.open(request.Open)
	case s.handle == 0:
		return response, errors.New("no model is open")
	case request.Run != nil:
		return s.run(request.Run)
	}
	var path *byte
	if err := s.check(s.SessionEndProfiling(s.handle, s.allocator, &path)); err != nil {
		return response, err
	}
	return wire.Response{Profile: goString(path)}, nil
}

// logFatal keeps the runtime quiet: its errors come back as statuses.
const logFatal = 4

func (s *session) open(o *wire.Open) error {
	var env, options handle
	err := cmp.Or(s.check(s.CreateEnv(logFatal, "qtool", &env)), s.check(s.CreateSessionOptions(&options)))
	if err != nil {
		return err
	}
	err = cmp.Or(
		s.check(s.DisableTelemetryEvents(env)),
		s.check(s.GetAllocatorWithDefaultOptions(&s.allocator)),
		s.check(s.SetIntraOpNumThreads(options, int32(o.Threads))),
		// Threads that spin on after a run would slow the other model's turn.
		s.check(s.AddSessionConfigEntry(options, "session.force_spinning_stop", "1")),
		s.appendProvider(options, o.Provider, o.ProviderOptions),
	)
	if err == nil && o.Profile != "" {
		err = s.check(s.EnableProfiling(options, systemPath(o.Profile)))
	}
	for _, library := range o.CustomOps {
		err = cmp.Or(err, s.check(s.RegisterCustomOpsLibraryV2(options, systemPath(library))))
	}
	if err != nil || o.Model == "" {
		return err
	}
	return s.check(s.CreateSession(env, systemPath(o.Model), options, &s.handle))
}

func (s *session) run(r *wire.Run) (response wire.Response, err error) {
	feed, results := make([]handle, len(r.Feed)), make([]handle, len(r.Outputs))
	defer s.release(feed)
	defer s.release(results)
	for i, t := range r.Feed {
		if err := s.write(t, &feed[i]); err != nil {
			return response, fmt.Errorf("input %q: %w", r.Inputs[i], err)
		}
	}
	inputs, outputs := cStrings(r.Inputs), cStrings(r.Outputs)
	response.Fastest = math.MaxInt64
	for range max(r.Timings, 1) {
		s.release(results)
		start := time.Now()
		outcome := s.Run(s.handle, 0, inputs, unsafe.SliceData(feed), len(feed), outputs, len(results), unsafe.SliceData(results))
		response.Fastest = min(response.Fastest, time.Since(start))
		if err := s.check(outcome); err != nil {
			return response, err
		}
	}
	if r.Timings > 0 {
		return response, nil
	}
	for _, value := range results {
		t, err := s.read(value)
		if err != nil {
			return response, err
		}
		response.Outputs = append(response.Outputs, t)
	}
	return response, nil
}

func (s *session) release(values []handle) {
	for _, value := range values {
		if value != 0 {
			s.ReleaseValue(value)
		}
	}
	clear(values)
}

// storedAlike reports whether the runtime lays out elements of a type as package tensor does.
func storedAlike(t tensor.DType) bool {
	return t > tensor.Undefined && t <= tensor.Float8E5M2FNUZ && t != tensor.String
}

// write copies t into a new value.
func (s *session) write(t *tensor.Tensor, value *handle) error {
	if !storedAlike(t.Type) {
		return fmt.Errorf("qtool cannot pass a %s to the runtime", t.Type)
	}
	if err := s.check(s.CreateTensorAsOrtValue(s.allocator, unsafe.SliceData(t.Shape), t.Rank(), int32(t.Type), value)); err != nil {
		return err
	}
	storage, err := s.storage(*value, t.StoredSize())
	copy(storage, t.Bytes)
	return err
}

// read copies a value out.
func (s *session) read(value handle) (*tensor.Tensor, error) {
	absent := &tensor.Tensor{Type: tensor.Absent}
	if value == 0 {
		return absent, nil
	}
	var isTensor, elem int32
	if err := s.check(s.IsTensor(value, &isTensor)); err != nil || isTensor == 0 {
		return absent, err
	}
	var info handle
	if err := s.check(s.GetTensorTypeAndShape(value, &info)); err != nil {
		return nil, err
	}
	defer s.ReleaseTensorTypeAndShapeInfo(info)
	var rank int
	err := cmp.Or(s.check(s.GetTensorElementType(info, &elem)), s.check(s.GetDimensionsCount(info, &rank)))
	if err != nil || !storedAlike(tensor.DType(elem)) {
		return absent, err
	}
	shape := make([]int, rank)
	if err := s.check(s.GetDimensions(info, unsafe.SliceData(shape), rank)); err != nil {
		return nil, err
	}
	t := tensor.New(tensor.DType(elem), shape...)
	storage, err := s.storage(value, len(t.Bytes))
	copy(t.Bytes, storage)
	return t, err
}

func (s *session) storage(value handle, size int) ([]byte, error) {
	var data *byte
	if err := s.check(s.GetTensorMutableData(value, &data)); err != nil || size == 0 {
		return nil, err
	}
	return unsafe.Slice(data, size), nil
}
