package dataset

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"qtool/internal/chat"
	"qtool/internal/ir"
	"qtool/internal/tensor"
	"qtool/internal/text"
	"qtool/internal/tokenize"
)

// Text says how lines become token ids.
type Text struct {
	// Tokenizer is the path of a tokenizer.json.
	Tokenizer string
	// MaxLength is the number of tokens to cut a line to. By default it is the model's fixed length, else the
	// tokenizer's, else 512.
	MaxLength int
	// Pad fills every line up to MaxLength, as is done anyway for a model of fixed length.
	Pad bool
	// Keys names the field of a JSON line that holds the text, or the two that hold a pair. The default is "text",
	// or else "messages".
	Keys []string
	// ChatTemplate is the path of the Jinja template that renders lists of messages, or of a JSON file with the key
	// chat_template. By default it is chat_template.jinja or else tokenizer_config.json, beside the tokenizer.
	ChatTemplate string
}

const defaultMaxLength = 512

type textReader struct {
	Text
	*textInputs
	tokenizer *tokenize.Tokenizer
	// template is read when the first conversation needs it.
	template func() (*chat.Template, error)
	file     *lineFile
	json     bool
}

func openText(path string, inputs []*ir.Value, settings Text) (_ *source, err error) {
	r, err := newTextReader(inputs, settings)
	if err != nil {
		return nil, err
	}
	if r.json = slices.Contains([]string{".jsonl", ".ndjson", ".json"}, extension(path)); !r.json && r.Keys != nil {
		return nil, errors.New("--text-key is for JSON Lines, in a file named .jsonl")
	}
	f, size, err := openFile(path)
	if err != nil {
		return nil, err
	}
	r.file = &lineFile{content: io.NewSectionReader(f, 0, size)}
	lines, err := r.file.index()
	if err == nil && len(lines) < r.batch {
		err = fmt.Errorf("holds %s of text, and one sample takes %d", text.Count(len(lines), "line"), r.batch)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	read := func(sample int, b *buffers) ([]*tensor.Tensor, error) {
		return r.read(lines[sample*r.batch:][:r.batch], b)
	}
	return &source{rows: len(lines), batch: r.batch, lines: lines, line: r.file.line, read: read, ordered: true, close: f.Close}, nil
}

func newTextReader(inputs []*ir.Value, settings Text) (*textReader, error) {
	r := &textReader{Text: settings, template: sync.OnceValues(settings.chatTemplate)}
	content, err := ReadTextFile(r.Tokenizer)
	if err == nil {
		r.tokenizer, err = tokenize.Parse(content)
	}
	if err != nil {
		return nil, fmt.Errorf("tokenizer %s: %w", r.Tokenizer, err)
	}
	if r.textInputs, err = newTextInputs(inputs); err != nil {
		return nil, err
	}
	if r.length > 0 && r.MaxLength > r.length {
		return nil, fmt.Errorf("--max-length is %d, and the model takes %d tokens", r.MaxLength, r.length)
	}
	r.MaxLength = cmp.Or(r.MaxLength, r.length, r.tokenizer.MaxLength, defaultMaxLength)
	if r.Pad && r.length == 0 {
		r.length = r.MaxLength
	}
	return r, nil
}

func (r *textReader) read(lines []int32, b *buffers) ([]*tensor.Tensor, error) {
	rows, length := make([]tokenize.Encoding, len(lines)), r.length
	for i, number := range lines {
		var err error
		if rows[i], err = r.encode(number); err != nil && i > 0 {
			err = fmt.Errorf("line %d, in the same batch: %w", number, err)
		}
		if err != nil {
			return nil, err
		}
		length = max(length, len(rows[i].IDs))
	}
	return r.feed(rows, length, r.tokenizer, b)
}

func (r *textReader) encode(number int32) (e tokenize.Encoding, err error) {
	line, err := r.file.line(number)
	if err != nil {
		return e, err
	}
	if !utf8.ValidString(line) {
		return e, errors.New("not UTF-8 text; save the file as UTF-8")
	}
	if r.json {
		e, err = r.encodeJSON([]byte(line))
	} else {
		e, err = r.tokenizer.Encode(r.MaxLength, line)
	}
	if err == nil && len(e.IDs) == 0 {
		err = errors.New("has no tokens")
	}
	return e, err
}

// encodeJSON takes a string, a list of messages, or an object that holds either.
func (r *textReader) encodeJSON(line []byte) (e tokenize.Encoding, err error) {
	var value json.RawMessage
	if err := json.Unmarshal(line, &value); err != nil {
		return e, fmt.Errorf("not one JSON value a line: %w; if the file is one list, jq -c '.[]' writes it as lines", err)
	}
	values, object := []json.RawMessage{value}, map[string]json.RawMessage{}
	if json.Unmarshal(value, &object) == nil {
		if values, err = r.fields(object); err != nil {
			return e, err
		}
	}
	if len(values) == 1 && values[0][0] == '[' {
		return r.encodeChat(values[0], object["tools"])
	}
	texts := make([]string, len(values))
	for i, v := range values {
		if json.Unmarshal(v, &texts[i]) != nil {
			return e, errors.New("a JSON line must give a string, a pair of strings or a list of messages")
		}
	}
	return r.tokenizer.Encode(r.MaxLength, texts...)
}

// fields returns the strings or lists that an object has at the keys.
func (r *textReader) fields(object map[string]json.RawMessage) (values []json.RawMessage, err error) {
	keys := r.Keys
	if keys == nil && object["text"] == nil && object["messages"] != nil {
		keys = []string{"messages"}
	} else if keys == nil {
		keys = []string{"text"}
	}
	for _, key := range keys {
		value := object[key]
		if value == nil || value[0] != '"' && value[0] != '[' {
			return nil, fmt.Errorf("no string at key %q; choose with --text-key among %s", key, strings.Join(slices.Sorted(maps.Keys(object)), ", "))
		}
		values = append(values, value)
	}
	return values, nil
}
