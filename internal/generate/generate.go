// Package generate runs the models of an export together, to generate text greedily as its loader would. That gives
// each decoder real feeds, and a judge of the whole.
//
// The graphs are driven by the names and types of their inputs, and by the folder's generation config.
package generate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/export"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
	"qtool/internal/runner"
	"qtool/internal/text"
)

// Options say how to run.
type Options struct {
	// Jobs is the number of cores to use; 0 means all.
	Jobs int
	// Runner is nil for the engine.
	Runner   runner.Runner
	Progress text.Progress
	// Spill, which may be nil, takes the caches of the feeds. It must stay open while those are in use.
	Spill *onnxio.Spill
}

// Generator is the models of a folder that generates text.
type Generator struct {
	config *config
	// encoder is nil for a decoder-only model.
	encoder *part
	// first takes the steps without a cache, and cached, which may be the same or nil, those with one.
	first, cached *part
	decoders      []*part
	files         []*onnxio.File
}

// part is one model of the folder.
type part struct {
	export.Model
	model *ir.Model
}

// ErrUnsupported means that a folder has a decoder that generation cannot drive.
var ErrUnsupported = errors.New("qtool cannot generate with this export")

// Open loads the models of f. It returns nil, and no error, for a folder that generates no text.
func Open(f *export.Folder) (*Generator, error) {
	g := &Generator{}
	err := g.load(f)
	if err != nil || g.first == nil {
		return nil, errors.Join(err, g.Close())
	}
	if g.config, err = readConfig(f, g.encoder != nil); err == nil {
		err = g.checkInputs()
	}
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func (g *Generator) load(f *export.Folder) error {
	byRole := map[export.Role]*part{}
	for _, m := range f.Models {
		if byRole[m.Role] != nil || m.Role == export.Lone && len(f.Models) > 1 {
			continue
		}
		file, err := onnxio.Load(f.Path(m))
		if err != nil {
			return err
		}
		g.files = append(g.files, file)
		// A cache of integers then passes from step to step as the floats that they stand for.
		if err := plan.FloatPorts(file.Model); err != nil {
			return fmt.Errorf("%s: %w", f.Path(m), err)
		}
		p := &part{m, file.Model}
		switch {
		case m.Role == export.Encoder:
			g.encoder = p
		case p.predictsTokens() && (m.Role != export.Lone || p.takes(dataset.Cache) || f.GenerationConfig != ""):
			byRole[m.Role] = p
			g.decoders = append(g.decoders, p)
		}
	}
	g.first = cmp.Or(byRole[export.MergedDecoder], byRole[export.Decoder], byRole[export.Lone])
	g.cached = byRole[export.DecoderWithPast]
	if g.first != nil && g.first.takes(dataset.Cache) {
		g.cached = g.first
	}
	return nil
}

// Close frees the models. Feeds that were made from them stay valid.
func (g *Generator) Close() (err error) {
	if g == nil {
		return nil
	}
	for _, f := range g.files {
		err = errors.Join(err, f.Close())
	}
	return err
}

// PromptedGraph returns the model that takes the prompts: the encoder, or else the first decoder. It lasts until Close.
func (g *Generator) PromptedGraph() *ir.Model { return g.prompted().model }

// PromptInputs returns the inputs for which prompts are to be opened.
func (g *Generator) PromptInputs() []*ir.Value { return g.prompted().inputs() }

// Runs reports whether a model of the folder takes part in generation.
func (g *Generator) Runs(m export.Model) bool {
	return g.prompted().Model == m || slices.ContainsFunc(g.decoders, func(p *part) bool { return p.Model == m })
}

func (g *Generator) prompted() *part { return cmp.Or(g.encoder, g.first) }

func (p *part) inputs() []*ir.Value { return p.model.Graph.Feeds() }

func (p *part) outputs() []*ir.Value { return p.model.Graph.Outputs() }

// input returns the position of the first input with a role, or -1.
func (p *part) input(role dataset.Role) int {
	return slices.IndexFunc(p.inputs(), func(v *ir.Value) bool { return !dataset.IsEncoded(v) && dataset.RoleOf(v.Name) == role })
}

func (p *part) takes(role dataset.Role) bool { return p.input(role) >= 0 }

// logits returns the position of the output that scores the next token, or -1.
func (p *part) logits() int { return named(p.outputs(), "logits") }

func (p *part) predictsTokens() bool {
	return p.takes(dataset.TokenIDs) && p.logits() >= 0 && slices.Contains([]int{-1, 3}, p.outputs()[p.logits()].Type.Rank())
}

func named(values []*ir.Value, name string) int {
	return slices.IndexFunc(values, func(v *ir.Value) bool { return v.Name == name })
}

// checkInputs finds before any run the inputs that nothing would fill.
func (g *Generator) checkInputs() error {
	for _, p := range g.decoders {
		for _, v := range p.inputs() {
			if problem := g.problemWith(v); problem != "" {
				return fmt.Errorf("%w: input %q of %s %s", ErrUnsupported, v.Name, p.Path, problem)
			}
		}
	}
	return nil
}

func (g *Generator) problemWith(input *ir.Value) string {
	role := dataset.RoleOf(input.Name)
	renews := func(output *ir.Value) bool { return cacheKey(output.Name) == cacheKey(input.Name) }
	switch {
	case dataset.IsEncoded(input) && g.encoder == nil:
		return "comes from an encoder, and the folder has none"
	case role == dataset.Cache && !slices.ContainsFunc(g.first.outputs(), renews):
		return "is a cache that no output of " + g.first.Path + " renews"
	case role == dataset.Cache && !slices.ContainsFunc(input.Type.Shape, func(d ir.Dim) bool { return d.Size < 0 }):
		return "is a cache that declares no free length"
	case role == dataset.TokenIDs && input.Type.Rank() > 0 && input.Type.Shape[0].Size > 1:
		return "has a fixed size along its first axis"
	case role == dataset.UnknownRole && !dataset.IsEncoded(input) && named(g.PromptInputs(), input.Name) < 0:
		return "is none of tokens, a mask, positions, a cache or the encoder's output"
	}
	return ""
}
