// Package tokenize turns text into token ids as a Hugging Face tokenizer.json describes, for WordPiece, BPE,
// Unigram and WordLevel. Any part of such a file that would change the ids and is not implemented is refused by name.
package tokenize

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/text"
)

// Tokenizer may be used from many goroutines.
type Tokenizer struct {
	// MaxLength is the length that the file truncates to, or 0.
	MaxLength int
	PadID     int32
	// FirstPosition is the position id of a text's first token. Where it is not 0, padding has the one before it.
	FirstPosition int

	// raw tokens are found before normalising, and normalized ones after.
	raw, normalized addedTokens
	normalize       rewriter
	split           splitter
	model           model
	single, pair    template
	// keepEnd says that a long text loses its start.
	keepEnd bool
}

// model appends the ids of one word.
type model func(ids []int32, word string) []int32

// Encoding is the ids of a text, and for each the number of the segment that it is in.
type Encoding struct{ IDs, Types []int32 }

// file is the top level of tokenizer.json.
type file struct {
	Added           []addedToken   `json:"added_tokens"`
	Normalizer      *normalizer    `json:"normalizer"`
	PieceNormalizer *preTokenizer  `json:"piece_normalizer"`
	PreTokenizer    *preTokenizer  `json:"pre_tokenizer"`
	PostProcessor   *postProcessor `json:"post_processor"`
	Model           *modelConfig   `json:"model"`
	Truncation      struct {
		MaxLength int    `json:"max_length"`
		Direction string `json:"direction"`
	} `json:"truncation"`
	Padding struct {
		ID *int32 `json:"pad_id"`
	} `json:"padding"`
}

func unsupported(part, name string) error {
	return fmt.Errorf("the %s %q is not supported; tokenize in Python and save the ids as .npz", part, name)
}

// buildEach builds the steps of a Sequence.
func buildEach[Config, Step any](configs []Config, build func(Config) (Step, error)) ([]Step, error) {
	steps := make([]Step, len(configs))
	for i, config := range configs {
		var err error
		if steps[i], err = build(config); err != nil {
			return nil, err
		}
	}
	return steps, nil
}

// Parse reads the content of a tokenizer.json.
func Parse(content []byte) (*Tokenizer, error) {
	var f file
	if err := text.DecodeJSON(content, &f); err != nil {
		return nil, fmt.Errorf("not a tokenizer.json: %w", err)
	}
	if f.Model == nil {
		return nil, errors.New("not a tokenizer.json: it has no model")
	}
	t := &Tokenizer{MaxLength: max(f.Truncation.MaxLength, 0), keepEnd: f.Truncation.Direction == "Left"}
	var errs [5]error
	var rewrite, split splitter
	t.model, errs[0] = f.Model.build()
	t.normalize, errs[1] = f.Normalizer.build()
	rewrite, errs[2] = f.PieceNormalizer.buildPieceNormalizer()
	split, errs[3] = f.PreTokenizer.build()
	t.single, t.pair, errs[4] = f.PostProcessor.build()
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	t.split = chain(rewrite, split)
	for _, token := range f.Added {
		if token.Content == "[PAD]" || token.Content == "<pad>" {
			t.PadID = token.ID
		}
		if !token.Normalized {
			t.raw.add(token)
			continue
		}
		var err error
		if token.Content, err = t.normalize(token.Content); err != nil {
			return nil, err
		}
		t.normalized.add(token)
	}
	// Models from fairseq, such as RoBERTa and MPNet, count on from the id of <pad>. Its decoders, which have the same
	// vocabulary but no closing token, add that offset themselves.
	if t.single.specials() == 2 && slices.ContainsFunc(f.Added, func(a addedToken) bool { return a.Content == "<pad>" && a.ID == 1 }) {
		t.FirstPosition = 2
	}
	if f.Padding.ID != nil {
		t.PadID = *f.Padding.ID
	}
	return t, nil
}

// Encode tokenizes one text or a pair, adds the special tokens, and keeps at most limit ids.
func (t *Tokenizer) Encode(limit int, texts ...string) (Encoding, error) {
	layout := t.single
	if len(texts) > 1 {
		layout = t.pair
	}
	room := limit - layout.specials()
	if room < len(texts) {
		return Encoding{}, fmt.Errorf("a length of %d leaves no room beside the %d special tokens", limit, layout.specials())
	}
	var ids [2][]int32
	for i, s := range texts {
		var err error
		if ids[i], err = t.ids(s); err != nil {
			return Encoding{}, err
		}
	}
	// The longer text is cut first, and gets the odd token when both are cut.
	short, long := &ids[0], &ids[1]
	if len(*short) > len(*long) {
		short, long = long, short
	}
	*short = t.cut(*short, max(room/2, room-len(*long)))
	*long = t.cut(*long, room-len(*short))
	return layout.fill(ids), nil
}

// EncodeBare is Encode for a text that spells out its own special tokens, as a rendered conversation does.
func (t *Tokenizer) EncodeBare(limit int, s string) (Encoding, error) {
	ids, err := t.ids(s)
	return template{{}}.fill([2][]int32{t.cut(ids, limit)}), err
}

func (t *Tokenizer) cut(ids []int32, length int) []int32 {
	if t.keepEnd {
		return ids[max(len(ids)-length, 0):]
	}
	return ids[:min(len(ids), length)]
}

func (t *Tokenizer) ids(s string) (ids []int32, err error) {
	stretches, err := t.stretches(s)
	if err != nil {
		return nil, err
	}
	for i, part := range stretches {
		if part.text == "" {
			ids = append(ids, part.id)
			continue
		}
		words, err := t.split(part.text, i == 0)
		if err != nil {
			return nil, err
		}
		for _, word := range words {
			ids = t.model(ids, word)
		}
	}
	return ids, nil
}

// stretches returns the added tokens of s and the normalized text between them.
func (t *Tokenizer) stretches(s string) (all []stretch, _ error) {
	for _, part := range t.raw.split(s) {
		if part.text == "" {
			all = append(all, part)
			continue
		}
		normal, err := t.normalize(part.text)
		if err != nil {
			return nil, err
		}
		all = append(all, t.normalized.split(normal)...)
	}
	return all, nil
}
