package cli

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"qtool/internal/ir"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/onnxio"
	"qtool/internal/ort"
	"qtool/internal/pipeline"
	"qtool/internal/plan"
	"qtool/internal/runner"
	"qtool/internal/verify"
)

const ownEngine, runtimeEngine = "qtool", "onnxruntime"

var runtimeFlagNames = []string{"runtime", "provider", "provider-option", "custom-ops", "runtime-timeout"}

// runtimeFlags are the flags of every command that can use ONNX Runtime.
type runtimeFlags struct {
	place, provider, engine    string
	providerOptions, customOps []string
	timeout                    time.Duration

	// started is nil until start, and stays so when the runtime is not asked for.
	started *ort.Runtime
}

func (f *runtimeFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.place, "runtime", "", "ONNX Runtime's library, or a folder that holds it, at `PATH` (default: QTOOL_RUNTIME, or an installed one)")
	flags.StringVar(&f.provider, "provider", "cpu", "the runtime's execution provider, by a `NAME` such as cuda")
	flags.StringArrayVar(&f.providerOptions, "provider-option", nil, "`KEY=VALUE` for the provider (repeatable)")
	flags.StringArrayVar(&f.customOps, "custom-ops", nil, "load custom operators into the runtime from the library `LIB` (repeatable)")
	f.timeout = 10 * time.Minute
	flags.Var((*budgetValue)(&f.timeout), "runtime-timeout", "take the runtime to have hung when one load or run lasts `TIME`")
}

// addWithEngine is for a command whose own passes can run there.
func (f *runtimeFlags) addWithEngine(cmd *cobra.Command) {
	f.add(cmd)
	cmd.Flags().StringVar(&f.engine, "engine", ownEngine, "run the models on the engine `NAME`: qtool or onnxruntime")
}

func (f *runtimeFlags) given(cmd *cobra.Command) bool {
	return slices.ContainsFunc(runtimeFlagNames, cmd.Flags().Changed)
}

// startIfAsked starts the runtime for --engine, or for any of its other flags if the command checks a result there.
func (f *runtimeFlags) startIfAsked(cmd *cobra.Command, checks bool) error {
	switch {
	case cmd.Flags().Changed("engine") && f.engine != ownEngine && f.engine != runtimeEngine:
		return usageErrorf("--engine %s: want %s or %s", f.engine, ownEngine, runtimeEngine)
	case f.engine != runtimeEngine && !f.given(cmd):
		return nil
	case f.engine != runtimeEngine && !checks:
		return usageErrorf("--runtime, --provider and --custom-ops need --engine %s", runtimeEngine)
	case !cmd.Flags().Changed("data"):
		return usageErrorf("ONNX Runtime has nothing to run without --data")
	}
	return f.start(cmd)
}

// start does nothing the second time.
func (f *runtimeFlags) start(cmd *cobra.Command) (err error) {
	if f.started != nil {
		return nil
	}
	config := ort.Config{Provider: ort.ProviderName(f.provider), ProviderOptions: map[string]string{}, Timeout: f.timeout}
	for _, pair := range f.providerOptions {
		key, value, found := strings.Cut(pair, "=")
		if !found || config.Provider == "cpu" {
			return usageErrorf("--provider-option %s: want KEY=VALUE, and a --provider other than cpu", pair)
		}
		config.ProviderOptions[key] = value
	}
	for _, library := range f.customOps {
		// The loader would look for a bare name in the system's folders.
		full, err := filepath.Abs(library)
		if err != nil {
			return err
		}
		config.CustomOps = append(config.CustomOps, full)
	}
	config.Library, err = ort.FindLibrary(f.place)
	if err != nil {
		return err
	}
	config.Program, err = ort.FindProgram()
	if err != nil {
		return err
	}
	if err := filesOf(cmd).reads(append([]string{config.Library}, config.CustomOps...)...); err != nil {
		return err
	}
	f.started, err = ort.Start(cmd.Context(), config)
	return err
}

// around runs a command with the runtime started, if its flags ask for that.
func (f *runtimeFlags) around(cmd *cobra.Command, checks bool, run func() error) (err error) {
	if err := f.startIfAsked(cmd, checks); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.started.Close()) }()
	return run()
}

// runner returns nil for qtool's own engine.
func (f *runtimeFlags) runner() runner.Runner {
	if f.engine != runtimeEngine {
		return nil
	}
	return f.started
}

// check verifies a model that has been written, on some of the job's samples. Where it cannot, it returns why.
func (f *runtimeFlags) check(cmd *cobra.Command, source *onnxio.File, quantized *ir.Model, job pipeline.Job) (_ *metrics.Result, unchecked string, _ error) {
	if err := plan.FloatPorts(quantized); err != nil {
		return nil, "", err
	}
	opts := verify.Options{Runtime: f.started, ReferenceFile: untouchedFile(source), Jobs: job.Jobs, Progress: job.Progress}
	r, err := verify.Run(cmd.Context(), job.Model, quantized, job.Data.Spread(metrics.MostChecked), opts)
	if err != nil {
		return failedCheck(cmd, err)
	}
	printVerified(summaryStream(cmd), r)
	warnIfPoor(cmd, &r.Result)
	return &r.Result, "", nil
}
