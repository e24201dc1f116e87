package cli

import (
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
