package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/backend"
	"qtool/internal/config"
	"qtool/internal/recipe"
)

// The flags by which any command names a file to write, a file to read, or a config that may extend others.
var (
	outputFlags = []string{"output", "json", "html", "csv", "save-recipe", "save-tensors", "logged-reference", "logged-candidate"}
	inputFlags  = []string{"stats", "labels", "tokenizer", "chat-template", "preprocess"}
	configFlags = map[string]config.Kind{"backend": backend.Backends, "recipe": recipe.Recipes, "try": recipe.Recipes, "preprocess": recipe.Recipes}
)

// ledger knows every file that one command reads or writes. It keeps the two kinds apart, whichever it learns of first.
type ledger struct {
	inputs  []input
	outputs []string
	// folder is an output that will be replaced with all that it holds, or "".
	folder string
	// current is the model of a folder that warnings are about, or "".
	current string
	// announced are the inputs that no flag names, once the user has been told of them.
	announced []string
}

// input is a file as it was when the command first saw it.
type input struct {
	path string
	info fs.FileInfo
}

type ledgerKey struct{}

func filesOf(cmd *cobra.Command) *ledger { return cmd.Context().Value(ledgerKey{}).(*ledger) }

// open gives the command the ledger, with the files that its flags name.
func (l *ledger) open(cmd *cobra.Command) error {
	cmd.SetContext(context.WithValue(cmd.Context(), ledgerKey{}, l))
	var inputs []string
	for _, name := range inputFlags {
		inputs = append(inputs, flagValues(cmd, name)...)
	}
	for name, kind := range configFlags {
		for _, value := range flagValues(cmd, name) {
			inputs = append(inputs, kind.Files(value)...)
		}
	}
	err := l.reads(inputs...)
	for _, name := range outputFlags {
		err = errors.Join(err, l.writes(flagValues(cmd, name)...))
	}
	// The summary must not run into a result.
	if slices.ContainsFunc(l.outputs, atomicfile.IsStdout) {
		cmd.SetOut(cmd.ErrOrStderr())
	}
	return err
}

func flagValues(cmd *cobra.Command, name string) []string {
	flag := cmd.Flags().Lookup(name)
	if flag == nil || flag.Value.Type() == "bool" {
		return nil
	}
	if list, ok := flag.Value.(interface{ GetSlice() []string }); ok {
		return list.GetSlice()
	}
	return []string{flag.Value.String()}
}

// reads notes the inputs, and passes over a path that leads to no regular file.
func (l *ledger) reads(paths ...string) error {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			continue
		}
		if l.folder != "" && atomicfile.Contains(l.folder, path) {
			return fmt.Errorf("cannot write %s: it holds %s, which is one of the inputs", l.folder, path)
		}
		for _, output := range l.outputs {
			if other, err := os.Stat(output); err == nil && os.SameFile(info, other) {
				return overwriteError(output)
			}
		}
		l.inputs = append(l.inputs, input{path, info})
	}
	return nil
}

// writes notes the outputs, among which "" is none and "-" is standard output.
func (l *ledger) writes(paths ...string) error {
	for _, path := range paths {
		toStdout := func(path string) bool { return path == "-" || atomicfile.IsStdout(path) }
		switch {
		case path == "" || path == os.DevNull:
			continue
		case atomicfile.IsOneOf(path, l.outputs), toStdout(path) && slices.ContainsFunc(l.outputs, toStdout):
			return usageErrorf("two results cannot both go to %s", path)
		case atomicfile.IsOneOf(path, l.inputPaths()):
			return overwriteError(path)
		}
		l.outputs = append(l.outputs, path)
	}
	return nil
}

// writesFolder notes that one of the outputs is a folder, in which no other file of the command may lie.
func (l *ledger) writesFolder(folder string) error {
	for _, output := range l.outputs {
		if output != folder && output != "-" && atomicfile.Contains(folder, output) {
			return usageErrorf("%s cannot go into %s, which is written as a whole", output, folder)
		}
	}
	l.folder = folder
	return l.reads(l.inputPaths()...)
}

func (l *ledger) resultOnStdout() bool { return slices.Contains(l.outputs, "-") }

// summaryStream is standard output, unless a result goes there.
func summaryStream(cmd *cobra.Command) io.Writer {
	if filesOf(cmd).resultOnStdout() {
		return cmd.ErrOrStderr()
	}
	return cmd.OutOrStdout()
}

func overwriteError(path string) error {
	return fmt.Errorf("cannot write %s: it is one of the inputs", path)
}

func (l *ledger) inputPaths() []string {
	paths := make([]string, len(l.inputs))
	for i, in := range l.inputs {
		paths[i] = in.path
	}
	return paths
}

// checkUnchanged returns an error if an input has been written to. One that was only replaced under its name is still
// whole where it is mapped or open.
func (l *ledger) checkUnchanged() error {
	for _, in := range l.inputs {
		now, err := os.Stat(in.path)
		if err == nil && os.SameFile(in.info, now) && (now.Size() != in.info.Size() || !now.ModTime().Equal(in.info.ModTime())) {
			return fmt.Errorf("%s was changed while qtool was reading it; run the command again", in.path)
		}
	}
	return nil
}
