package metrics

import (
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/numsuite/pass"
	"qtool/internal/tensor"
)

// Language compares the next-token distributions of two causal language models.
type Language struct {
	Output string `json:"output"`
	Tokens int    `json:"tokens"`
	// Divergence is the mean Kullback-Leibler divergence of the candidate from the reference, in nats.
	Divergence float64 `json:"kl_divergence"`
	// Agreement is how often both models find the same token likeliest.
	Agreement Share `json:"agreement"`
	// The perplexities are those of the samples' own next tokens.
	ReferencePerplexity float64 `json:"reference_perplexity"`
	CandidatePerplexity float64 `json:"candidate_perplexity"`
	// Generated is nil unless the tokens are those that the reference generates.
	Generated *Generated `json:"generated"`
}

// poorDivergence is where the candidate finds the reference's text e times less likely, token by token.
const poorDivergence = 1

// goodDivergence is where it finds that text about 2% less likely.
const goodDivergence = 0.02

// languageScorer recognises a language model by its shape: an input of tokens [batch, length] indexes a table, and
// an output [batch, length, vocabulary] has a score for each row of that table.
type languageScorer struct {
	*pass.Ports
	// vocabularies has, for each of the reference's feeds, the rows of the table that it indexes, or 0.
	vocabularies []int
	output       string
	predictions
}

type predictions struct {
	tokens, agreed, followed int
	// echoed counts the positions at which the reference's likeliest token is the one that it was given.
	echoed     int
	divergence float64
	surprise   [2]float64
}

func newLanguageScorer(p *pass.Ports) *languageScorer {
	sc := &languageScorer{Ports: p}
	for _, v := range p.Ref.Feeds() {
		sc.vocabularies = append(sc.vocabularies, tableRows(v))
	}
	return sc
}

func tableRows(indices *ir.Value) (rows int) {
	for _, use := range indices.Uses() {
		switch n := use.Node; {
		case use.Index == 0 && n.Is("Reshape", "Cast", "Identity") && n.Output(0) != nil:
			rows = max(rows, tableRows(n.Output(0)))
		case use.Index == 1 && n.Is("Gather") && n.Input(0) != nil:
			rows = max(rows, tableShape(n.Input(0))[0])
		}
	}
	return rows
}

// tableShape returns the shape of a constant matrix, or zeros. One that is tied to the output layer may be stored
// turned, and one in half precision is cast.
func tableShape(v *ir.Value) (shape [2]int) {
	switch n := v.Producer(); {
	case v.IsConst() && v.Const.Rank() == 2:
		return [2]int(v.Const.Shape)
	case n.Is("Transpose", "Cast", "Identity", "DequantizeLinear") && n.Input(0) != nil:
		shape = tableShape(n.Input(0))
		if n.Is("Transpose") && !slices.Equal(n.Ints("perm"), []int{0, 1}) {
			slices.Reverse(shape[:])
		}
	}
	return shape
}

func (sc *languageScorer) measure(s *pass.Sample, outputs []*tensor.Tensor) func() {
	for feed, vocabulary := range sc.vocabularies {
		tokens := s.Feed[feed]
		for i, j := range sc.Outputs {
			if vocabulary < 2 || tokens.Rank() != 2 || j < 0 || !s.Outputs[i].Type.IsFloat() || !outputs[j].Type.IsFloat() {
				continue
			}
			if shape := append(slices.Clone(tokens.Shape), vocabulary); slices.Equal(s.Outputs[i].Shape, shape) && slices.Equal(outputs[j].Shape, shape) {
				p := predictionsOf(tokens, s.RealPositions(tokens.Shape), [2][]float32{s.Outputs[i].Floats(), outputs[j].Floats()}, vocabulary)
				return func() {
					sc.output = sc.Ref.Outputs()[i].Name
					sc.add(p)
				}
			}
		}
	}
	return func() {}
}

func predictionsOf(tokens *tensor.Tensor, positions []int, scores [2][]float32, vocabulary int) (p predictions) {
	ids, logs := tokens.Ints(), [2][]float32{make([]float32, vocabulary), make([]float32, vocabulary)}
	for k, at := range positions {
		for model, log := range logs {
			kernels.LogSoftmax(log, scores[model][at*vocabulary:][:vocabulary])
		}
		if argMax(logs[0]) == ids[at] {
			p.echoed++
		}
		next := -1
		if k+1 < len(positions) && positions[k+1] == at+1 && (at+1)%tokens.Shape[1] != 0 {
			next = ids[at+1]
		}
		p.compare(logs, next)
	}
	return p
}

// compare adds one position, from log-probabilities that it overwrites. next is the token that follows, or -1.
func (p *predictions) compare(logs [2][]float32, next int) {
	p.tokens++
	if rankOf(logs[1], argMax(logs[0])) == 0 {
		p.agreed++
	}
	if next >= 0 && next < len(logs[0]) {
		p.followed++
		for model, log := range logs {
			p.surprise[model] += capped(-float64(log[next]))
		}
	}
	p.divergence += capped(divergence(logs[0], logs[1]))
}

// capped keeps a figure in nats finite, and its exponential too, when a model gives NaN or rules a token out.
func capped(nats float64) float64 {
	const most = 100
	if nats < most {
		return nats
	}
	return most
}

// divergence takes two lists of log-probabilities, and overwrites them.
func divergence(p, q []float32) (sum float64) {
	kernels.Sub(q, p, q)
	kernels.Exp(p, p)
	for i, share := range p {
		if share > 0 {
			sum += float64(share * q[i])
		}
	}
	return sum
}

func (p *predictions) add(q predictions) {
	p.tokens, p.agreed, p.followed, p.echoed = p.tokens+q.tokens, p.agreed+q.agreed, p.followed+q.followed, p.echoed+q.echoed
	p.divergence += q.divergence
	p.surprise = [2]float64{p.surprise[0] + q.surprise[0], p.surprise[1] + q.surprise[1]}
}

// result is nil unless the model predicts the next token. A masked language model has the same shape, but
// mostly repeats what it is given.
func (sc *languageScorer) result() *Language {
	if sc.followed == 0 || 2*sc.echoed > sc.tokens {
		return nil
	}
	return sc.language(sc.output)
}

func (p *predictions) language(output string) *Language {
	return &Language{
		Output: output, Tokens: p.tokens, Divergence: max(p.divergence/float64(p.tokens), 0), Agreement: wilson(p.agreed, p.tokens),
		ReferencePerplexity: math.Exp(p.surprise[0] / float64(p.followed)), CandidatePerplexity: math.Exp(p.surprise[1] / float64(p.followed)),
	}
}
