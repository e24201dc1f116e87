package tokenize

import (
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"qtool/internal/text"
)

type modelConfig struct {
	Type string `json:"type"`
	// Vocabulary is an object in the models that are supported.
	Vocabulary json.RawMessage `json:"vocab"`
	Unknown    string          `json:"unk_token"`
	Prefix     string          `json:"continuing_subword_prefix"`

	MaxWordRunes int `json:"max_input_chars_per_word"`

	Merges       []mergeRule `json:"merges"`
	Suffix       string      `json:"end_of_word_suffix"`
	Dropout      float64     `json:"dropout"`
	FuseUnknown  bool        `json:"fuse_unk"`
	ByteFallback bool        `json:"byte_fallback"`
	IgnoreMerges bool        `json:"ignore_merges"`
}

func (c *modelConfig) build() (model, error) {
	// Older files leave the type to be told from the fields.
	switch {
	case c.Type != "":
	case c.Merges != nil:
		c.Type = "BPE"
	case c.MaxWordRunes > 0:
		c.Type = "WordPiece"
	case len(c.Vocabulary) > 0 && c.Vocabulary[0] == '[':
		c.Type = "Unigram"
	}
	if c.Type != "BPE" && c.Type != "WordPiece" {
		return nil, unsupported("model", c.Type)
	}
	var vocabulary map[string]int32
	if err := text.DecodeJSON(c.Vocabulary, &vocabulary); err != nil {
		return nil, fmt.Errorf("vocab: %w", err)
	}
	if c.Type == "BPE" {
		return c.bpe(vocabulary)
	}
	return c.wordPiece(vocabulary)
}

// wordPiece takes the longest known piece again and again; a word that it cannot finish is unknown as a whole.
func (c *modelConfig) wordPiece(vocabulary map[string]int32) (model, error) {
	unknown, ok := vocabulary[c.Unknown]
	if !ok {
		return nil, fmt.Errorf("the unknown token %q is not in the vocabulary", c.Unknown)
	}
	prefix, maxRunes, longest := c.Prefix, c.MaxWordRunes, 0
	for piece := range vocabulary {
		longest = max(longest, len(piece))
	}
	return func(ids []int32, word string) []int32 {
		if utf8.RuneCountInString(word) > maxRunes {
			return append(ids, unknown)
		}
		before, lead := len(ids), ""
		for word != "" {
			end := min(len(word), longest)
			for ; end > 0; end-- {
				if id, known := vocabulary[lead+word[:end]]; known {
					ids = append(ids, id)
					break
				}
			}
			if end == 0 {
				return append(ids[:before], unknown)
			}
			word, lead = word[end:], prefix
		}
		return ids
	}, nil
}
