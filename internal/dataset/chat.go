package dataset

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"qtool/internal/chat"
	"qtool/internal/tokenize"
)

func (r *textReader) encodeChat(messages, tools json.RawMessage) (e tokenize.Encoding, err error) {
	template, err := r.template()
	if err != nil {
		return e, err
	}
	rendered, err := template.Render(messages, tools)
	if err != nil {
		return e, err
	}
	return r.tokenizer.EncodeBare(r.MaxLength, rendered)
}

// chatTemplate reads the template that the settings name, or else the one beside the tokenizer.
func (t Text) chatTemplate() (*chat.Template, error) {
	folder := filepath.Dir(t.Tokenizer)
	sourceFile, configFile := filepath.Join(folder, "chat_template.jinja"), filepath.Join(folder, "tokenizer_config.json")
	if extension(t.ChatTemplate) == ".json" {
		sourceFile, configFile = "", t.ChatTemplate
	} else if t.ChatTemplate != "" {
		sourceFile = t.ChatTemplate
	}
	read := func(path string) ([]byte, error) {
		if path == "" {
			return nil, nil
		}
		content, err := ReadTextFile(path)
		if err == nil || errors.Is(err, fs.ErrNotExist) && path != t.ChatTemplate {
			return content, nil
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	source, errSource := read(sourceFile)
	config, errConfig := read(configFile)
	if err := errors.Join(errSource, errConfig); err != nil {
		return nil, err
	}
	if len(source) == 0 {
		if sourceFile == t.ChatTemplate && sourceFile != "" {
			return nil, fmt.Errorf("the chat template %s is empty", sourceFile)
		}
		sourceFile = configFile
	}
	template, err := chat.New(string(source), config)
	if err != nil {
		return nil, fmt.Errorf("messages cannot be rendered by %s: %w; give --chat-template, or render them in Python and save each text as a JSON string", sourceFile, err)
	}
	return template, nil
}
