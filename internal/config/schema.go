package config

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
)

type object = map[string]any

// Schema returns the JSON Schema of the files that Load reads into a struct like example.
func (k Kind) Schema(example any) ([]byte, error) {
	definitions := object{}
	root := describe(reflect.TypeOf(example), "", definitions)
	root["$schema"] = "https://json-schema.org/draft/2020-12/schema"
	root["title"] = "qtool " + k.Noun
	root["$defs"] = definitions
	data, err := json.MarshalIndent(root, "", "  ")
	return append(data, '\n'), err
}

func describe(t reflect.Type, enum string, definitions object) object {
	switch {
	case isScalar(t) && enum != "":
		return object{"enum": enumValues(t, enum)}
	case isScalar(t) && jsonType(t) == "string":
		// YAML reads an unquoted 1 as a number, and Load takes it as text.
		return object{"type": []string{"string", "number"}}
	case isScalar(t):
		return object{"type": jsonType(t)}
	case t.Kind() == reflect.Pointer:
		return describe(t.Elem(), enum, definitions)
	case t.Kind() == reflect.Slice:
		item := describe(t.Elem(), enum, definitions)
		return object{"anyOf": []any{object{"type": "array", "items": item}, item}}
	case t.Kind() == reflect.Map:
		return object{"type": "object", "additionalProperties": describe(t.Elem(), enum, definitions)}
	}
	if _, seen := definitions[t.Name()]; !seen {
		// The placeholder ends the recursion of a struct that holds itself.
		definitions[t.Name()] = nil
		definitions[t.Name()] = describeStruct(t, definitions)
	}
	return object{"$ref": "#/$defs/" + t.Name()}
}

func describeStruct(t reflect.Type, definitions object) object {
	properties := object{}
	for key, f := range keys(t) {
		property := describe(f.Type, f.Tag.Get("enum"), definitions)
		if doc := f.Tag.Get("doc"); doc != "" {
			property["description"] = doc
		}
		properties[key] = property
	}
	whole := object{"type": "object", "properties": properties, "additionalProperties": false}
	if s, ok := reflect.Zero(t).Interface().(Shorthand); ok {
		return object{"anyOf": []any{whole, properties[s.ShorthandKey()]}}
	}
	return whole
}

func enumValues(t reflect.Type, enum string) []any {
	var values []any
	for word := range strings.SplitSeq(enum, ",") {
		if jsonType(t) == "integer" {
			values = append(values, json.Number(word))
		} else {
			values = append(values, word)
		}
	}
	return values
}

func jsonType(t reflect.Type) string {
	v := reflect.New(t)
	if _, ok := v.Interface().(encoding.TextUnmarshaler); ok {
		return "string"
	}
	switch v = v.Elem(); {
	case v.CanInt():
		return "integer"
	case v.CanFloat():
		return "number"
	case t.Kind() == reflect.Bool:
		return "boolean"
	}
	return "string"
}
