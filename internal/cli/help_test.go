package cli

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for _, cmd := range newRoot().Commands() {
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for line := range strings.Lines(strings.ReplaceAll(cmd.Example, "\\\n", "")) {
			found, args, err := newRoot().Find(strings.Fields(line)[1:])
			if err == nil {
				err = found.ParseFlags(args)
			}
			if err == nil {
				err = found.ValidateArgs(found.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: %v", line, err)
			}
		}
	}
}

func TestASuggestedCommandReadsTheSameData(t *testing.T) {
	cmd := newCompareCommand()
	given := []string{"--data", "my photos", "--ignore-exif", "--const", "a=1", "--const", "it's=2", "--top", "1", "--backend", "qnn"}
	if err := cmd.ParseFlags(given); err != nil {
		t.Fatal(err)
	}
	const want = `qtool tune m.onnx --backend qnn --const a=1 --const 'it'\''s=2' --data 'my photos' --ignore-exif`
	if got := suggestCommand(cmd, []string{"tune", "m.onnx"}, "backend"); got != want {
		t.Errorf("got %s", got)
	}
}

func TestASuggestedCommandKeepsTheRecipesPreprocessingAndTheRuntime(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("r.yaml", []byte("preprocess: {preset: imagenet}"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range [][3]string{
		{"--recipe r.yaml", "compare", " --preprocess r.yaml"}, {"--recipe r.yaml --preprocess yolo", "compare", " --preprocess yolo"},
		{"--recipe dynamic --runtime v", "compare", ""}, {"--runtime v", "verify", " --runtime v"},
		{"--engine onnxruntime --custom-ops o.so", "compare", " --custom-ops o.so --engine onnxruntime"},
	} {
		cmd := newQuantizeCommand()
		if err := cmd.ParseFlags(strings.Fields(c[0])); err != nil {
			t.Fatal(err)
		}
		if got, want := suggestCommand(cmd, []string{c[1]}), "qtool "+c[1]+c[2]; got != want {
			t.Errorf("after %s: got %s, want %s", c[0], got, want)
		}
	}
}

func TestHelpGroupsEveryFlagOnce(t *testing.T) {
	for _, cmd := range newRoot().Commands() {
		help := cmd.UsageString()
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if entries := regexp.MustCompile(`(?m)^  (-., |    )--`+f.Name+` `).FindAllString(help, -1); len(entries) != 1 {
				t.Errorf("%s lists --%s %d times", cmd.Name(), f.Name, len(entries))
			}
		})
		grouped := regexp.MustCompile(`(?s)\nCommon:\n +--data .*--output .*\nData:.*\nImages:.*--resize .*\nText:.*--tokenizer .*\nAudio:\n +--state `)
		if cmd.Name() == "quantize" && !grouped.MatchString(help) {
			t.Error(help)
		}
	}
}
