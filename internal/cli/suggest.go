package cli

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qtool/internal/recipe"
)

var plainWord = regexp.MustCompile(`^[\pL\pN_@%+=:,./-]+$`)

// suggestCommand returns a command line for the user to run next: the words, and then the flags by which this command
// read its data, with those of the others named that were given.
func suggestCommand(cmd *cobra.Command, words []string, others ...string) string {
	var reading cobra.Command
	new(dataFlags).add(&reading)
	if words[0] == "verify" {
		others = slices.Concat(others, runtimeFlagNames)
	} else if slices.Equal(flagValues(cmd, "engine"), []string{runtimeEngine}) && words[0] != "tune" {
		others = slices.Concat(others, runtimeFlagNames, []string{"engine"})
	}
	words = slices.Concat(words, preprocessOfRecipe(cmd))
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if reading.Flags().Lookup(f.Name) == nil && !slices.Contains(others, f.Name) {
			return
		}
		for _, value := range flagValues(cmd, f.Name) {
			words = append(words, "--"+f.Name, value)
		}
		if on, _ := cmd.Flags().GetBool(f.Name); on {
			words = append(words, "--"+f.Name)
		}
	})
	for i, word := range words {
		if !plainWord.MatchString(filepath.ToSlash(word)) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return "qtool " + strings.Join(words, " ")
}

// preprocessOfRecipe returns the flag that reads images as the command's --recipe does, for commands that build no model.
func preprocessOfRecipe(cmd *cobra.Command) []string {
	if !cmd.Flags().Changed("recipe") || cmd.Flags().Changed("preprocess") {
		return nil
	}
	name := flagValues(cmd, "recipe")[0]
	if wanted, err := recipe.Load(name); err != nil || wanted.Preprocess == nil {
		return nil
	}
	return []string{"--preprocess", name}
}

// renamed returns a path beside a model or a folder: model.onnx becomes model.tuned.onnx.
func renamed(path, word string) string {
	stem, isModel := strings.CutSuffix(filepath.Clean(path), ".onnx")
	if isModel {
		return stem + "." + word + ".onnx"
	}
	return stem + "-" + word
}
