// Package verify sets a quantized model beside its reference in ONNX Runtime: accuracy, speed, the kernels that ran,
// and the first layer in which the runtime and the engine disagree.
package verify

import (
	"context"
	"errors"
	"fmt"
	"math"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/numsuite/pass"
	"qtool/internal/ort"
	"qtool/internal/runner"
	"qtool/internal/text"
)

// Format is the version of Report's JSON.
const Format = 1

// Options say where and how to run.
type Options struct {
	Runtime *ort.Runtime
	// ReferenceFile, if set, is timed in place of the reference as qtool would save it. Initializers that a file lists
	// as inputs, for one, keep the runtime from its fastest kernels.
	ReferenceFile string
	metrics.Scoring
	// Jobs is the number of cores to use, and so of threads in a timed run; 0 means all.
	Jobs     int
	Progress text.Progress
}

// Report is what the runtime showed.
type Report struct {
	Format  int `json:"format"`
	Runtime struct {
		Version  string `json:"version"`
		Provider string `json:"provider"`
	} `json:"runtime"`
	metrics.Result
	Speed
	// ReferenceBytes and CandidateBytes are for the caller to set.
	ReferenceBytes int64   `json:"reference_bytes"`
	CandidateBytes int64   `json:"candidate_bytes"`
	Layers         []Layer `json:"layers"`
	// Providers counts the kernels that each provider ran.
	Providers map[string]int `json:"providers"`
	// Engine is nil when the engine cannot run the candidate, and FirstDifference unless a layer is to blame.
	Engine          *Agreement  `json:"engine"`
	FirstDifference *string     `json:"first_difference"`
	Difference      *Difference `json:"difference"`
}

// verifier holds both models as they are run: with unique names, and floats at their ports.
type verifier struct {
	Options
	reference *pass.Reference
	candidate *ir.Model
	ports     *pass.Ports
	data      *dataset.Set
	report    *Report
}

// Run measures cand against ref on data, which feeds ref. It changes neither model.
func Run(ctx context.Context, ref, cand *ir.Model, data *dataset.Set, opts Options) (*Report, error) {
	v := &verifier{Options: opts, reference: pass.NewReference(ref), data: data, report: &Report{Format: Format}}
	v.reference.Runner = opts.Runtime
	v.report.Runtime.Version, v.report.Runtime.Provider = opts.Runtime.Version, opts.Runtime.Provider
	var err error
	v.candidate, v.ports, err = v.reference.Candidate(cand, false)
	if err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{v.measureOutputs, v.measureSpeed, v.findKernels} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return v.report, nil
}

func (v *verifier) measureOutputs(ctx context.Context) error {
	defer v.reference.Close()
	session, err := v.Runtime.Open(ctx, v.candidate, ort.Options{})
	if err != nil {
		return fmt.Errorf("the candidate: %w", err)
	}
	defer session.Close()
	step, done := v.Progress.Start("verifying", v.data.Len())
	result, err := v.score(ctx, session, v.data, v.Scoring, step)
	done()
	if err != nil {
		return err
	}
	v.report.Result = *result
	// The figures above stand, whatever becomes of the search for a difference.
	err = v.checkEngine(ctx, session)
	if err != nil && !errors.Is(err, context.Canceled) {
		v.report.Notes = append(v.report.Notes, "the runtime was not fully compared with qtool's engine: "+err.Error())
		return nil
	}
	return err
}

// score compares the outputs of the candidate, however it is run, with those of the reference in the runtime.
func (v *verifier) score(ctx context.Context, candidate runner.Program, data *dataset.Set, scoring metrics.Scoring, step func()) (*metrics.Result, error) {
	meter, err := metrics.NewMeter(v.reference, v.ports, scoring)
	if err != nil {
		return nil, err
	}
	if err := v.reference.Run(ctx, data, v.Jobs, step, meter.View(candidate)); err != nil {
		return nil, err
	}
	return meter.Result(data)
}

// Agreement holds the SQNR of the output about which the engine and the runtime differ most, on a few samples.
type Agreement struct {
	Output      string  `json:"output"`
	Samples     int     `json:"samples"`
	SQNR        float64 `json:"sqnr_db"`
	RuntimeSQNR float64 `json:"runtime_sqnr_db"`
	Agrees      bool    `json:"agrees"`
}

const (
	// engineSamples are enough to tell the two figures apart, since both come from the same ones.
	engineSamples = 16
	// tolerance, in decibels, allows for values that round the other way, whose effect grows from layer to layer.
	tolerance = 1.0
	// Above floatNoise decibels, the order of float sums decides the figure.
	floatNoise = 70.0
)

func (v *verifier) checkEngine(ctx context.Context, session *ort.Session) error {
	if lacking := engine.Unsupported(v.candidate); lacking != nil {
		return errors.New(text.Some(lacking, 1))
	}
	program, err := runner.Compile(ctx, nil, v.candidate, engine.Options{})
	if err != nil {
		return err
	}
	few := v.data.Spread(engineSamples)
	inRuntime := &v.report.Result
	if few.Len() < v.data.Len() {
		inRuntime, err = v.score(ctx, session, few, metrics.Scoring{}, nil)
		if err != nil {
			return err
		}
	}
	inEngine, err := v.score(ctx, program, few, metrics.Scoring{}, nil)
	if err != nil {
		return err
	}
	v.report.Engine = agreement(inEngine, inRuntime)
	if v.report.Engine.Agrees {
		return nil
	}
	v.report.Difference, err = v.firstDifference(ctx)
	if v.report.Difference != nil {
		v.report.FirstDifference = &v.report.Difference.Name
	}
	return err
}

func agreement(inEngine, inRuntime *metrics.Result) *Agreement {
	worst, widest := &Agreement{}, -1.0
	for _, ours := range inEngine.Outputs {
		for _, theirs := range inRuntime.Outputs {
			gap := math.Abs(min(ours.Quality(), floatNoise) - min(theirs.Quality(), floatNoise))
			// One duration that rounds the other way multiplies a small distance, and adds little to it.
			if ours.Sound != nil && theirs.Sound != nil {
				gap = math.Abs(ours.Sound.Distance - theirs.Sound.Distance)
			}
			if (ours.NonFinite > 0) != (theirs.NonFinite > 0) {
				gap = math.Inf(1)
			}
			if ours.Name == theirs.Name && gap > widest {
				widest = gap
				worst = &Agreement{Output: ours.Name, Samples: inEngine.Samples, SQNR: ours.Quality(), RuntimeSQNR: theirs.Quality(), Agrees: gap <= tolerance}
			}
		}
	}
	return worst
}
