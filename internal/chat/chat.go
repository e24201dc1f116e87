// Package chat turns a conversation into text by a model's Jinja template, as Transformers' apply_chat_template does.
package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/ardanlabs/jinja"

	"qtool/internal/text"
)

// Template may be used from many goroutines.
type Template struct {
	// plain serves every conversation, unless it has tools and there is a template withTools.
	plain, withTools *program
	// tokens are the special tokens, under names such as bos_token.
	tokens map[string]jinja.Value
}

// New compiles source, or if that is empty the chat_template of config. config is the content of a
// tokenizer_config.json, or nil.
func New(source string, config []byte) (*Template, error) {
	var settings map[string]any
	if err := text.DecodeJSON(config, &settings); config != nil && err != nil {
		return nil, fmt.Errorf("the tokenizer's config: %w", err)
	}
	t := &Template{tokens: specialTokens(settings)}
	sources := map[string]string{"default": source}
	if source == "" {
		sources = namedSources(settings["chat_template"])
	}
	if sources["default"] == "" {
		return nil, errors.New("there is no chat template")
	}
	var errPlain, errTools error
	t.plain, errPlain = compile(sources["default"])
	if sources["tool_use"] != "" {
		t.withTools, errTools = compile(sources["tool_use"])
	}
	return t, errors.Join(errPlain, errTools)
}

// specialTokens takes each token as a string or as an object with its content.
func specialTokens(settings map[string]any) map[string]jinja.Value {
	tokens := map[string]jinja.Value{}
	for name, value := range settings {
		if object, isObject := value.(map[string]any); isObject {
			value = object["content"]
		}
		if token, isString := value.(string); isString && strings.HasSuffix(name, "_token") {
			tokens[name] = jinja.NewString(token)
		}
	}
	return tokens
}

// namedSources takes one template, or a list of them with their names.
func namedSources(setting any) map[string]string {
	sources := map[string]string{}
	sources["default"], _ = setting.(string)
	list, _ := setting.([]any)
	for _, item := range list {
		entry, _ := item.(map[string]any)
		name, _ := entry["name"].(string)
		sources[name], _ = entry["template"].(string)
	}
	return sources
}

// Render takes a JSON list of messages, and one of tools or nil. Unless the assistant has the last word, the text
// ends with the prompt for its answer.
func (t *Template) Render(messages, tools json.RawMessage) (string, error) {
	values := maps.Clone(t.tokens)
	values["messages"], values["tools"], values["documents"] = valueOf(messages), valueOf(tools), jinja.None()
	role, err := lastRole(values["messages"])
	if err != nil {
		return "", err
	}
	values["add_generation_prompt"] = jinja.NewBool(role != "assistant")
	template := t.plain
	if values["tools"].IsList() && t.withTools != nil {
		template = t.withTools
	}
	if values["tools"].IsList() && template.indentsJSON {
		return "", errors.New("the chat template writes tools as indented JSON, which is not supported")
	}
	rendered, err := template.RenderValues(values)
	if err != nil {
		return "", fmt.Errorf("the chat template: %w", err)
	}
	return rendered, nil
}

// lastRole also checks that every message has one, since a template takes what is missing for empty.
func lastRole(messages jinja.Value) (role string, _ error) {
	if !messages.IsList() || messages.AsList().Len() == 0 {
		return "", errors.New("a conversation must be a list of messages")
	}
	for i, message := range messages.AsList().Items {
		var value jinja.Value
		if message.IsDict() {
			value, _ = message.AsDict().Get("role")
		}
		if !value.IsString() {
			return "", fmt.Errorf(`message %d has no "role"; write each as {"role": "user", "content": "..."}`, i+1)
		}
		role = value.AsString()
	}
	return role, nil
}
