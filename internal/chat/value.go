package chat

import (
	"bytes"
	"encoding/json"

	"github.com/ardanlabs/jinja"
)

// valueOf converts valid JSON, and gives none for nil. Objects keep the order of their keys, which shows in the text.
func valueOf(content json.RawMessage) jinja.Value {
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber()
	return nextValue(decoder)
}

func nextValue(decoder *json.Decoder) jinja.Value {
	token, _ := decoder.Token()
	if _, opens := token.(json.Delim); !opens {
		return jinja.FromGoValue(token)
	}
	var items []jinja.Value
	for decoder.More() {
		items = append(items, nextValue(decoder))
	}
	if closer, _ := decoder.Token(); closer == json.Delim(']') {
		return jinja.NewList(items)
	}
	object := jinja.NewDict()
	for i := 0; i+1 < len(items); i += 2 {
		object.AsDict().Set(items[i].AsString(), items[i+1])
	}
	return object
}
