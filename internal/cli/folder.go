package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/export"
	"qtool/internal/generate"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/report"
	"qtool/internal/runner"
	"qtool/internal/text"
)

// Generating takes a run for each token, so few texts check a result, and not all of the data compares two unless
// --samples asks for it. Sixteen texts are some hundreds of tokens.
const checkedTexts, comparedTexts = 16, 64

// jsonFlag is --json.
type jsonFlag struct {
	path string
	// collect, if set, takes the report for that of a folder.
	collect func(report any)
}

func (j *jsonFlag) write(cmd *cobra.Command, r any) error {
	if j.collect != nil {
		j.collect(r)
		return nil
	}
	return writeResult(cmd, j.path, func(w io.Writer) error { return report.JSON(w, r) })
}

// folderRun takes a command through the models of an export, each as if it were alone.
type folderRun struct {
	*export.Folder
	cmd *cobra.Command
	// json is where the report on the whole folder goes.
	json jsonFlag
	// data is set by useData.
	data   dataFlags
	files  []*onnxio.File
	report report.Folder
	misses []string
}

// inFolder opens every model of an export first, so that a broken one shows before the long work on another.
// After work it writes the report, and returns the thresholds that any model missed.
func inFolder(cmd *cobra.Command, dir string, json jsonFlag, work func(*folderRun) error) (err error) {
	folder, err := export.Open(dir)
	if err != nil {
		return err
	}
	r := &folderRun{Folder: folder, cmd: cmd, json: json}
	defer func() { err = errors.Join(err, closeModels(r.files), r.data.generation.close()) }()
	for _, m := range folder.Models {
		file, err := loadModel(cmd, folder.Path(m))
		if err != nil {
			return err
		}
		r.files = append(r.files, file)
	}
	if err := errors.Join(filesOf(cmd).reads(folder.Paths()...), checkDestinations(json.path)); err != nil {
		return err
	}
	if err := work(r); err != nil {
		return err
	}
	if err := json.write(cmd, r.report); err != nil {
		return err
	}
	return missed(r.misses)
}

// useData readies the flags for the export's models. Generated feeds are set aside in scratch.
func (r *folderRun) useData(data dataFlags, on runner.Runner, scratch string) (err error) {
	r.data = data
	r.data.folder = r.Folder
	r.data.generation, err = startGeneration(r.cmd, r.Folder, data, generate.Options{Runner: on, Spill: &onnxio.Spill{Folder: scratch}})
	return err
}

func (r *folderRun) dataFor(m export.Model) dataFlags {
	data := r.data
	data.model = m
	return data
}

// visit does a command's work on one model, and hands it the --json to use. A missed threshold stops nothing.
func (r *folderRun) visit(m export.Model, work func(jsonFlag) error) error {
	if len(r.Models) > 1 {
		printLines(summaryStream(r.cmd), fmt.Sprintf("== %s (%s)", m.Path, m.Role))
		files := filesOf(r.cmd)
		files.current = m.Path
		defer func() { files.current = "" }()
	}
	err := work(jsonFlag{r.json.path, func(found any) {
		r.report.Models = append(r.report.Models, report.Model{Path: filepath.ToSlash(m.Path), Role: m.Role, Report: found})
	}})
	if exit, ok := errors.AsType[exitError](err); ok && exit.status == exitMissed {
		r.misses = append(r.misses, fmt.Sprintf("%s: %v", m.Path, err))
		return nil
	}
	return err
}

func (r *folderRun) graphs() []*ir.Model {
	graphs := make([]*ir.Model, len(r.files))
	for i, file := range r.files {
		graphs[i] = file.Model
	}
	return graphs
}

// pairStep is one pair of models for compare or verify, with the flags as they apply to it.
type pairStep struct {
	export.Model
	paths []string
	data  dataFlags
	json  jsonFlag
	// last is set for the model that gives the folder's outputs.
	last bool
}

// eachPair sets each model of the export at paths[0] beside its counterpart in paths[1].
func eachPair(cmd *cobra.Command, paths []string, data dataFlags, on runner.Runner, json jsonFlag, work func(pairStep) error) error {
	return inFolder(cmd, paths[0], json, func(r *folderRun) error {
		pairs, err := r.Pairs(paths[1])
		if err != nil {
			return err
		}
		if err := r.useData(data, on, os.TempDir()); err != nil {
			return err
		}
		for i, pair := range pairs {
			err := r.visit(pair.Model, func(json jsonFlag) error {
				return work(pairStep{pair.Model, []string{r.Path(pair.Model), pair.Candidate}, r.dataFor(pair.Model), json, i == len(pairs)-1})
			})
			if err != nil {
				return err
			}
		}
		if !export.IsFolder(paths[1]) {
			return nil
		}
		return r.judgeText(paths[1], cmp.Or(data.samples, comparedTexts))
	})
}

// writesFolder reports whether the result for the input at path is a folder.
func (f *saveFlags) writesFolder(path string) bool {
	return export.IsFolder(path) && f.output != "" && !hasExtension(f.output, ".onnx") && !atomicfile.IsStream(f.output)
}

// rewriteStep is one model for quantize or tune, with the flags as they apply to it.
type rewriteStep struct {
	jobFlags
	path string
	json jsonFlag
	// left counts the models still to do, this one included.
	left int
}

// rewriteFolder writes a copy of an export, in which work has replaced each model.
func (f *jobFlags) rewriteFolder(cmd *cobra.Command, dir string, on runner.Runner, json jsonFlag, work func(rewriteStep) error) error {
	files := filesOf(cmd)
	if err := files.writesFolder(f.save.output); err != nil {
		return err
	}
	return f.save.resumable(cmd, func() error { return f.rewriteModels(cmd, dir, on, json, work) })
}

func (f *jobFlags) rewriteModels(cmd *cobra.Command, dir string, on runner.Runner, json jsonFlag, work func(rewriteStep) error) error {
	files := filesOf(cmd)
	return inFolder(cmd, dir, json, func(r *folderRun) (err error) {
		draft, err := r.NewDraft(f.save.output)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, draft.Discard()) }()
		if err := r.useData(f.data, on, atomicfile.ScratchFolder(draft.Root())); err != nil {
			return err
		}
		for i, m := range r.Models {
			flags, err := f.forModel(r, draft, m)
			if err != nil {
				return err
			}
			err = r.visit(m, func(json jsonFlag) error { return work(rewriteStep{flags, r.Path(m), json, len(r.Models) - i}) })
			if err != nil {
				warnf(cmd, "nothing is written to %s", f.save.output)
				return err
			}
		}
		if err := files.checkUnchanged(); err != nil {
			return err
		}
		copied, err := draft.Commit(cmd.Context())
		if err != nil {
			return err
		}
		r.printWritten(f.save.output, copied)
		if err := r.judgeText(f.save.output, checkedTexts); err != nil {
			return fmt.Errorf("the folder was written, but checking it failed: %w", err)
		}
		r.printClosing(f.save.output)
		return nil
	})
}

func (f *jobFlags) forModel(r *folderRun, draft *export.Draft, m export.Model) (jobFlags, error) {
	flags := *f
	flags.data = r.dataFor(m)
	flags.save.output, flags.save.draft, flags.save.model = filepath.Join(f.save.output, m.Path), draft, m
	flags.plan.siblings = r.graphs()
	if export.IsFolder(f.plan.recipe) {
		flags.plan.recipe = filepath.Join(f.plan.recipe, export.RecipeBeside(m.Path))
		return flags, filesOf(r.cmd).reads(flags.plan.recipe)
	}
	return flags, nil
}

func (r *folderRun) printWritten(output string, copied int) {
	out := summaryStream(r.cmd)
	printLines(out, fmt.Sprintf("Wrote the folder %s: %s, and %s as they were", output, text.Count(len(r.Models), "model"), text.Count(copied, "other file")))
	if r.Variants != nil {
		printLines(out, fmt.Sprintf("Variants were copied, not quantized: %s. Load %s for the result", text.Some(r.Variants, 3), r.Models[len(r.Models)-1].Path))
	}
}

// loneModel returns the file that path stands for where a command takes one model.
func loneModel(path string) (string, error) {
	if !export.IsFolder(path) {
		return path, nil
	}
	folder, err := export.Open(path)
	if err != nil {
		return "", err
	}
	if len(folder.Models) > 1 {
		return "", usageErrorf("%s holds %d models, and one is wanted here; name its file, such as %s", path, len(folder.Models), folder.Path(folder.Models[0]))
	}
	return folder.Path(folder.Models[0]), nil
}
