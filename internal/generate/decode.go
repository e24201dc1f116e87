package generate

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"qtool/internal/tensor"
)

const (
	// mostTokens ends a text that has not ended itself. It holds a few sentences, or half a minute of speech.
	mostTokens = 128
	// mostContinued is Transformers' default, and serves a decoder-only model, whose texts seldom end.
	mostContinued = 20
)

// decoding is one text on its way. The first of its sessions chooses the tokens, and the others follow.
type decoding struct {
	*config
	sessions []*session
	// visit is called for each choice, with the sessions' scores as the config leaves them. It may overwrite those.
	visit func()

	tokens []int64
	// opened is the number of tokens that the text starts with, and end the most that it may have.
	opened, end int
}

// decode generates the text for a feed of the prompted model.
func decode(ctx context.Context, name string, feed []*tensor.Tensor, visit func(), sessions ...*session) error {
	for _, s := range sessions {
		if err := s.begin(ctx, name, feed); err != nil {
			return err
		}
	}
	d := &decoding{config: sessions[0].config, sessions: sessions, visit: visit, tokens: slices.Clone(sessions[0].next.start)}
	most := mostContinued
	if sessions[0].encoder != nil {
		most = mostTokens
		if err := d.open(ctx); err != nil {
			return err
		}
	}
	d.opened = len(d.tokens)
	d.end = min(d.longest(), d.opened+most)
	for {
		if err := d.choose(ctx, d.constrain); err != nil {
			return err
		}
		if len(d.tokens) >= d.end || slices.Contains(d.End, d.tokens[len(d.tokens)-1]) {
			return nil
		}
	}
}

// open adds the opening. A token that it leaves undecided takes a run of its own, as detecting a language does.
func (d *decoding) open(ctx context.Context) error {
	languages := slices.Collect(maps.Values(d.Languages))
	for _, token := range d.opening() {
		if token != undecided || len(d.tokens) == 0 {
			d.tokens = append(d.tokens, token)
			continue
		}
		if err := d.choose(ctx, func(scores []float32) { allowOnly(scores, languages) }); err != nil {
			return err
		}
		for _, s := range d.sessions {
			s.restart()
		}
	}
	return nil
}

// longest returns the length that the config and the decoder allow.
func (d *decoding) longest() int {
	longest := math.MaxInt
	if d.MaxNewTokens > 0 {
		longest = d.opened + min(d.MaxNewTokens, math.MaxInt32)
	} else if d.MaxLength > d.opened {
		longest = d.MaxLength
	}
	if d.positions > 0 {
		longest = min(longest, d.positions)
	}
	return longest
}

// choose adds the likeliest token.
func (d *decoding) choose(ctx context.Context, constrain func(scores []float32)) error {
	for _, s := range d.sessions {
		if err := s.predict(ctx, d.tokens); err != nil {
			return err
		}
		if len(s.scores) != len(d.sessions[0].scores) {
			return errors.New("the two folders have vocabularies of different sizes")
		}
		constrain(s.scores)
	}
	scores := d.sessions[0].scores
	best := slices.Max(scores)
	if math.IsNaN(float64(best)) || math.IsInf(float64(best), 0) {
		return errors.New("no next token has a finite score")
	}
	d.tokens = append(d.tokens, int64(slices.Index(scores, best)))
	d.visit()
	return nil
}

// constrain changes the scores of the next token as the config asks.
func (d *decoding) constrain(scores []float32) {
	length := len(d.tokens)
	if length == 1 && len(d.ForcedBegin) > 0 {
		allowOnly(scores, d.ForcedBegin)
		return
	}
	if length == d.longest()-1 && len(d.ForcedEnd) > 0 {
		allowOnly(scores, d.ForcedEnd)
		return
	}
	d.penalizeRepeats(scores)
	ruleOut(scores, d.Suppressed...)
	if length == d.opened {
		ruleOut(scores, d.SuppressedAtFirst...)
	}
	if length < d.MinLength || length-d.opened < d.MinNewTokens {
		ruleOut(scores, d.End...)
	}
	for _, word := range d.BadWords {
		d.ruleOutSequence(scores, word)
	}
	for first := 0; d.NoRepeat > 0 && d.NoRepeat <= length-first; first++ {
		d.ruleOutSequence(scores, d.tokens[first:first+d.NoRepeat])
	}
}

func (d *decoding) penalizeRepeats(scores []float32) {
	if d.RepetitionPenalty <= 0 {
		return
	}
	for _, token := range slices.Compact(slices.Sorted(slices.Values(d.tokens))) {
		switch {
		case !inVocabulary(token, scores):
		case scores[token] < 0:
			scores[token] *= d.RepetitionPenalty
		default:
			scores[token] /= d.RepetitionPenalty
		}
	}
}

// ruleOutSequence rules out the last token of a sequence if the text ends with the rest.
func (d *decoding) ruleOutSequence(scores []float32, sequence []int64) {
	rest := len(sequence) - 1
	if rest >= 0 && rest <= len(d.tokens) && slices.Equal(d.tokens[len(d.tokens)-rest:], sequence[:rest]) {
		ruleOut(scores, sequence[rest])
	}
}

var ruledOut = float32(math.Inf(-1))

func inVocabulary(token int64, scores []float32) bool {
	return token >= 0 && token < int64(len(scores))
}

func ruleOut(scores []float32, tokens ...int64) {
	for _, token := range tokens {
		if inVocabulary(token, scores) {
			scores[token] = ruledOut
		}
	}
}

// allowOnly rules out all other tokens, unless there are none to allow.
func allowOnly(scores []float32, allowed []int64) {
	for token := range scores {
		if len(allowed) > 0 && !slices.Contains(allowed, int64(token)) {
			scores[token] = ruledOut
		}
	}
}
