// Package cli turns command lines into calls, and errors into messages and exit statuses. One file holds one command.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"qtool/internal/kernels"
	"qtool/internal/text"
)

// version is set by the linker for a release.
var version string

// builtVersion is what go install records: the tag, or the time and hash of the commit.
func builtVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return strings.Trim(info.Main.Version, "()")
	}
	return ""
}

// commands lists the constructors of the subcommands; each file adds its own.
var commands []func() *cobra.Command

const (
	exitFailed = 1
	exitUsage  = 2
	exitMissed = 3
)

// exitError is an error with the exit status that it calls for.
type exitError struct {
	status int
	error
}

func usageErrorf(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

// missedErrorf reports that the work was done but a threshold was not met.
func missedErrorf(format string, args ...any) error {
	return exitError{exitMissed, fmt.Errorf(format, args...)}
}

// Main runs one command line and returns its exit status.
func Main(args []string, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)

	root := newRoot()
	root.SetArgs(args)
	out := &checkedWriter{Writer: stdout}
	root.SetOut(out)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil && out.err != nil {
		err = exitError{exitFailed, fmt.Errorf("cannot write to standard output: %w", out.err)}
	}
	if err == nil {
		return 0
	}
	// Whatever cobra refuses before a command runs is wrong usage.
	exit := exitError{exitUsage, err}
	errors.As(err, &exit)
	printLines(stderr, "qtool: "+exit.Error())
	if exit.status == exitUsage {
		printLines(stderr, fmt.Sprintf("Run '%s --help' for usage.", cmd.CommandPath()))
	}
	return exit.status
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "qtool",
		Short:         "Quantize ONNX models, and find out where their accuracy went",
		Example:       "  qtool quantize model.onnx --data samples.npz -o model.int8.onnx",
		Version:       cmp.Or(version, builtVersion(), "devel"),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	groupFlagsInHelp(root)
	for _, newCommand := range commands {
		cmd := guarded(newCommand())
		completeFlags(cmd)
		root.AddCommand(cmd)
	}
	return root
}

// guarded gives the errors of cmd and its subcommands an exit status, and keeps panics from the user.
func guarded(cmd *cobra.Command) *cobra.Command {
	for _, sub := range cmd.Commands() {
		guarded(sub)
	}
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		// Reading a mapped model that has been cut short is a fault.
		defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
		files := &ledger{}
		defer func() {
			if r := recover(); r != nil {
				err = fmt.Errorf("internal error in %s: %v", cmd.Name(), r)
			}
			err = cmp.Or(files.checkUnchanged(), err)
			if errors.Is(err, context.Canceled) {
				err = errors.New("interrupted")
			}
			if err != nil && !errors.As(err, new(exitError)) {
				err = exitError{exitFailed, err}
			}
		}()
		if err := kernels.CheckTier(); err != nil {
			return exitError{exitUsage, err}
		}
		limitMemory(cmd)
		if err := files.open(cmd); err != nil {
			return err
		}
		cmd.SetContext(text.WithProgress(cmd.Context(), progressOf(cmd)))
		return run(cmd, args)
	}
	return cmd
}

// warnf writes a warning to the command's standard error.
func warnf(cmd *cobra.Command, format string, args ...any) {
	prefix := "warning: "
	if model := filesOf(cmd).current; model != "" {
		prefix += model + ": "
	}
	printLines(cmd.ErrOrStderr(), prefix+fmt.Sprintf(format, args...))
}

// printLines writes a message that may quote a user's text.
func printLines(w io.Writer, message string) {
	for line := range strings.SplitSeq(message, "\n") {
		_, _ = fmt.Fprintln(w, text.Printable(line))
	}
}
