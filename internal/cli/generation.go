package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"qtool/internal/choose"
	"qtool/internal/dataset"
	"qtool/internal/export"
	"qtool/internal/generate"
	"qtool/internal/ir"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/report"
)

// generation gives the decoders of an export their samples, by generating text from the data.
type generation struct {
	*generate.Generator
	opts generate.Options
	// feeds holds, for each path of data, the samples of each decoder. They are made once for all of them.
	feeds map[string]map[export.Model]*dataset.Set
}

// startGeneration returns nil unless the export generates text, and the data can prompt it.
func startGeneration(cmd *cobra.Command, folder *export.Folder, data dataFlags, opts generate.Options) (*generation, error) {
	alone := len(folder.Models) == 1
	if data.path == "" || alone && dataset.HoldsArrays(data.path) {
		return nil, nil
	}
	generator, err := generate.Open(folder)
	if alone && errors.Is(err, generate.ErrUnsupported) {
		warnf(cmd, "%v; the samples are used as they are", err)
		return nil, nil
	}
	if generator == nil {
		return nil, err
	}
	opts.Jobs, opts.Progress = data.jobs, progressOf(cmd)
	return &generation{generator, opts, map[string]map[export.Model]*dataset.Set{}}, nil
}

func (g *generation) close() error {
	if g == nil {
		return nil
	}
	return errors.Join(g.Close(), g.opts.Spill.Close())
}

func (g *generation) withPrompts(cmd *cobra.Command, data *dataFlags, use func(*dataset.Set) error) error {
	prompts, err := data.read(cmd, g.PromptedGraph())
	if err != nil {
		return err
	}
	return errors.Join(use(prompts), prompts.Close())
}

func (g *generation) taskOf(m export.Model) choose.Task {
	switch {
	case g == nil || !g.Runs(m):
		return choose.Alone
	case m.Role == export.Encoder:
		return choose.Encodes
	}
	return choose.Decodes
}

// feedsFor returns nil for a model that takes the data itself.
func (g *generation) feedsFor(cmd *cobra.Command, data *dataFlags, m export.Model) (*dataset.Set, error) {
	if g == nil || m.Role == export.Encoder {
		return nil, nil
	}
	if g.feeds[data.path] != nil {
		return g.feeds[data.path][m], nil
	}
	err := g.withPrompts(cmd, data, func(prompts *dataset.Set) (err error) {
		g.feeds[data.path], err = g.Feeds(cmd.Context(), prompts, g.opts)
		return err
	})
	return g.feeds[data.path][m], err
}

// openAlone serves a model that was named by its file. A decoder gets its feeds from the encoder beside it.
func (d *dataFlags) openAlone(cmd *cobra.Command, path string, graph *ir.Model) (_ *dataset.Set, err error) {
	d.folder, d.model = export.Beside(path)
	if d.model.Role.IsDecoder() && !dataset.HoldsArrays(d.path) {
		if d.generation, err = startGeneration(cmd, d.folder, *d, generate.Options{}); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, d.generation.close()) }()
		if err := filesOf(cmd).reads(d.folder.Paths()...); err != nil {
			return nil, err
		}
	}
	return d.openInFolder(cmd, graph)
}

// judgeText has the export at candidate follow the text that r's generates, for at most so many prompts.
func (r *folderRun) judgeText(candidate string, most int) (err error) {
	g := r.data.generation
	if g == nil {
		return nil
	}
	folder, err := export.Open(candidate)
	if err != nil {
		return err
	}
	other, err := generate.Open(folder)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, other.Close()) }()
	err = g.withPrompts(r.cmd, &r.data, func(prompts *dataset.Set) (err error) {
		r.report.Generation, err = g.Judge(r.cmd.Context(), other, prompts.Spread(most), g.opts)
		return err
	})
	if err != nil {
		return fmt.Errorf("comparing the generated text: %w", err)
	}
	verdict := r.report.Generation.Verdict()
	printLines(summaryStream(r.cmd), fmt.Sprintf("The whole export: %s. %s", verdict.Grade, report.Language(r.report.Generation)))
	if verdict.Grade == metrics.Poor {
		warnf(r.cmd, "POOR RESULT: %s", verdict.Reason)
	}
	return nil
}
