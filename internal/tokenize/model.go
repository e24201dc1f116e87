package tokenize

import (
	"encoding/json"
	"fmt"
	"unicode/utf8"

	"qtool/internal/text"
)

type modelConfig struct {
	Type string `json:"type"`
	// Vocabulary is a list for Unigram, and an object for the other models.
	Vocabulary json.RawMessage `json:"vocab"`
	Unknown    string          `json:"unk_token"`
	Prefix     string          `json:"continuing_subword_prefix"`

	UnknownID *int32 `json:"unk_id"`

	MaxWordRunes int `json:"max_input_chars_per_word"`

	Merges       []mergeRule `json:"merges"`
	Suffix       string      `json:"end_of_word_suffix"`
	Dropout      float64     `json:"dropout"`
	FuseUnknown  bool        `json:"fuse_unk"`
	ByteFallback bool        `json:"byte_fallback"`
	IgnoreMerges bool        `json:"ignore_merges"`
	ByteLevel    bool        `json:"byte_level"`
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
	if c.Type == "Unigram" {
		return c.unigram()
	}
	build := map[string]func(map[string]int32) (model, error){"BPE": c.bpe, "WordPiece": c.wordPiece, "WordLevel": c.wordLevel}[c.Type]
	if build == nil {
		return nil, unsupported("model", c.Type)
	}
	var vocabulary map[string]int32
	if err := text.DecodeJSON(c.Vocabulary, &vocabulary); err != nil {
		return nil, fmt.Errorf("vocab: %w", err)
	}
	return build(vocabulary)
}

// byteTokens has the ids of the tokens <0x00> to <0xFF>, for a model that falls back on them.
type byteTokens map[byte]int32

func (c *modelConfig) byteTokens(vocabulary map[string]int32) byteTokens {
	tokens := byteTokens{}
	for b := range 256 {
		if id, known := vocabulary[fmt.Sprintf("<0x%02X>", b)]; known && c.ByteFallback {
			tokens[byte(b)] = id
		}
	}
	return tokens
}

// spell returns nil unless every byte of s has a token.
func (t byteTokens) spell(s string) (ids []int32) {
	for _, b := range []byte(s) {
		id, known := t[b]
		if !known {
			return nil
		}
		ids = append(ids, id)
	}
	return ids
}

func (c *modelConfig) unknownIn(vocabulary map[string]int32) (int32, error) {
	id, known := vocabulary[c.Unknown]
	if !known {
		return 0, fmt.Errorf("the unknown token %q is not in the vocabulary", c.Unknown)
	}
	return id, nil
}

func (c *modelConfig) wordLevel(vocabulary map[string]int32) (model, error) {
	unknown, err := c.unknownIn(vocabulary)
	return func(ids []int32, word string) []int32 {
		if id, known := vocabulary[word]; known {
			return append(ids, id)
		}
		return append(ids, unknown)
	}, err
}

// wordPiece takes the longest known piece again and again; a word that it cannot finish is unknown as a whole.
func (c *modelConfig) wordPiece(vocabulary map[string]int32) (model, error) {
	unknown, err := c.unknownIn(vocabulary)
	if err != nil {
		return nil, err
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
