package generate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"qtool/internal/dataset"
	"qtool/internal/export"
	"qtool/internal/text"
)

// config is what Transformers' generation_config.json says about greedy decoding.
type config struct {
	Start *int64 `json:"decoder_start_token_id"`
	Begin *int64 `json:"bos_token_id"`
	End   tokens `json:"eos_token_id"`

	// Forced holds pairs of a position and its token. A null token leaves the choice to the model.
	Forced      [][2]*int64 `json:"forced_decoder_ids"`
	ForcedBegin tokens      `json:"forced_bos_token_id"`
	ForcedEnd   tokens      `json:"forced_eos_token_id"`

	Suppressed        tokens    `json:"suppress_tokens"`
	SuppressedAtFirst tokens    `json:"begin_suppress_tokens"`
	BadWords          [][]int64 `json:"bad_words_ids"`
	NoRepeat          int       `json:"no_repeat_ngram_size"`
	RepetitionPenalty float32   `json:"repetition_penalty"`

	MinLength    int `json:"min_length"`
	MinNewTokens int `json:"min_new_tokens"`
	MaxLength    int `json:"max_length"`
	MaxNewTokens int `json:"max_new_tokens"`

	// Models of speech start with tokens for the language, the task and the want of timestamps.
	Language     string           `json:"language"`
	Task         string           `json:"task"`
	Languages    map[string]int64 `json:"lang_to_id"`
	Tasks        map[string]int64 `json:"task_to_id"`
	NoTimestamps tokens           `json:"no_timestamps_token_id"`
	Timestamps   bool             `json:"return_timestamps"`

	// positions is the longest text that the decoder takes, or 0.
	positions int
}

// tokens is a list that may be written as its only token.
type tokens []int64

func (t *tokens) UnmarshalJSON(content []byte) error {
	if !bytes.HasPrefix(content, []byte("[")) && string(content) != "null" {
		content = fmt.Appendf(nil, "[%s]", content)
	}
	return json.Unmarshal(content, (*[]int64)(t))
}

// architecture is the part of config.json that limits a text's length. Model families name that differently.
type architecture struct {
	Target    int           `json:"max_target_positions"`
	Positions int           `json:"max_position_embeddings"`
	Context   int           `json:"n_positions"`
	Decoder   *architecture `json:"decoder"`
}

func (a *architecture) positions() int {
	if a.Decoder != nil {
		return a.Decoder.positions()
	}
	return cmp.Or(a.Target, a.Positions, a.Context)
}

// genAI is the part of genai_config.json that says the same as the other two files.
type genAI struct {
	Model struct {
		End       tokens `json:"eos_token_id"`
		Positions int    `json:"context_length"`
	} `json:"model"`
	Search *config `json:"search"`
}

// readConfig lets generation_config.json override config.json, where older exports keep the same keys.
func readConfig(f *export.Folder, encodes bool) (*config, error) {
	c, limits := &config{}, &architecture{}
	other := &genAI{Search: c}
	files := []struct {
		path string
		into any
	}{{f.Config, limits}, {f.Config, c}, {f.GenAIConfig, other}, {f.GenerationConfig, c}}
	for _, file := range files {
		if err := readJSON(file.path, file.into); err != nil {
			return nil, err
		}
	}
	c.positions = cmp.Or(limits.positions(), other.Model.Positions)
	if c.End == nil {
		c.End = other.Model.End
	}
	c.Start = cmp.Or(c.Start, c.Begin)
	if encodes && c.Start == nil {
		return nil, fmt.Errorf("%w: neither generation_config.json nor config.json in %s gives decoder_start_token_id", ErrUnsupported, f.Root)
	}
	if _, known := c.Tasks[c.Task]; c.Task != "" && c.Tasks != nil && !known {
		return nil, fmt.Errorf("%s: task_to_id lacks the task %q", cmp.Or(f.GenerationConfig, f.Config), c.Task)
	}
	return c, nil
}

func readJSON(path string, into any) error {
	if path == "" {
		return nil
	}
	content, err := dataset.ReadTextFile(path)
	if err == nil {
		err = text.DecodeJSON(content, into)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// undecided stands in an opening for a token that the model chooses.
const undecided = -1

// opening returns the tokens that an encoder's decoder starts with.
func (c *config) opening() []int64 {
	opening := []int64{*c.Start}
	for _, pair := range c.Forced {
		if pair[0] != nil && *pair[0] == int64(len(opening)) {
			opening = append(opening, *cmp.Or(pair[1], new(int64(undecided))))
		}
	}
	if len(c.Languages) > 0 {
		opening = c.withLanguageAndTask(opening)
	}
	if last := opening[len(opening)-1]; len(c.NoTimestamps) > 0 && !c.Timestamps && last != c.NoTimestamps[0] {
		opening = append(opening, c.NoTimestamps[0])
	}
	return opening
}

// withLanguageAndTask keeps the forced tokens unless the config names a language or a task. A language that is
// spelt out, and so is not among the tokens, is detected like one that is not named.
func (c *config) withLanguageAndTask(forced []int64) []int64 {
	if c.Language == "" && c.Task == "" && len(forced) > 1 {
		return forced
	}
	language, known := c.Languages["<|"+strings.Trim(strings.ToLower(c.Language), "<|>")+"|>"]
	if !known {
		language = undecided
	}
	opening := []int64{*c.Start, language}
	if task, ok := c.Tasks[cmp.Or(c.Task, "transcribe")]; ok {
		opening = append(opening, task)
	}
	return opening
}
