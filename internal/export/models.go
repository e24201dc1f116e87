package export

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"qtool/internal/text"
)

// Role is a model's part in its folder.
type Role string

// The roles, in the order in which their models run.
const (
	// Lone is a model that takes the samples itself. It may be a language model, with or without a cache.
	Lone    Role = "model"
	Encoder Role = "encoder"
	// Decoder takes the first step of generation, or every step if the folder has no DecoderWithPast.
	Decoder         Role = "decoder"
	DecoderWithPast Role = "decoder with past"
	// MergedDecoder holds the other two as the branches of an If.
	MergedDecoder Role = "merged decoder"
)

// IsDecoder reports whether r is any form of decoder.
func (r Role) IsDecoder() bool { return r == Decoder || r == DecoderWithPast || r == MergedDecoder }

var roleOrder = []Role{Lone, Encoder, Decoder, DecoderWithPast, MergedDecoder}

// Model is one ONNX file of an export.
type Model struct {
	// Path leads from the folder's root.
	Path string
	Role Role
}

// RecipeBeside returns where the recipe that was found for a model is kept.
func RecipeBeside(model string) string {
	return strings.TrimSuffix(model, filepath.Ext(model)) + ".recipe.yaml"
}

const extension = ".onnx"

// standardStems are the names that the loaders look for, each before any that it starts with.
var standardStems = []string{"model", "encoder_model", "decoder_model_merged", "decoder_model", "decoder_with_past_model"}

// findModels tells the models among files from their variants, whose names add a suffix such as _fp16 or _quantized.
func findModels(files []string) (models []Model, variants []string, err error) {
	all := slices.DeleteFunc(slices.Clone(files), func(path string) bool { return filepath.Ext(path) != extension })
	if len(all) == 0 {
		return nil, nil, errors.New("holds no .onnx file; export the model first, as with optimum-cli export onnx")
	}
	var plain []string
	originals := map[string]bool{}
	for _, path := range all {
		original := originalOf(path, all)
		originals[original] = true
		if original == path {
			plain = append(plain, path)
		} else {
			variants = append(variants, path)
		}
	}
	if plain == nil {
		if len(originals) < len(variants) {
			return nil, nil, fmt.Errorf("holds several variants of a model (%s) and not the plain one; name one file, or keep only one in the folder", text.Some(variants, 4))
		}
		plain, variants = variants, nil
	}
	for _, path := range plain {
		models = append(models, Model{Path: path, Role: roleOf(path, plain)})
	}
	slices.SortStableFunc(models, func(a, b Model) int {
		return cmp.Compare(slices.Index(roleOrder, a.Role), slices.Index(roleOrder, b.Role))
	})
	return models, variants, nil
}

// originalOf returns the file, present or not, of which path is a variant, or else path.
func originalOf(path string, all []string) string {
	folder, name := filepath.Split(path)
	for _, stem := range standardStems {
		if name == stem+extension || hasSuffixAfter(name, stem) {
			return folder + stem + extension
		}
	}
	for _, other := range all {
		if other != path && hasSuffixAfter(path, strings.TrimSuffix(other, extension)) && decoderRole(other) == decoderRole(path) {
			return other
		}
	}
	return path
}

func hasSuffixAfter(name, stem string) bool {
	return strings.HasPrefix(name, stem+"_") || strings.HasPrefix(name, stem+".")
}

func roleOf(path string, all []string) Role {
	decodes := func(other string) bool { return decoderRole(other).IsDecoder() }
	if !decodes(path) && strings.Contains(filepath.Base(path), "encoder") && slices.ContainsFunc(all, decodes) {
		return Encoder
	}
	return decoderRole(path)
}

// decoderRole returns Lone for a model that is no decoder.
func decoderRole(path string) Role {
	switch name := filepath.Base(path); {
	case !strings.Contains(name, "decoder"):
		return Lone
	case strings.Contains(name, "merged"):
		return MergedDecoder
	case strings.Contains(name, "with_past"):
		return DecoderWithPast
	}
	return Decoder
}
