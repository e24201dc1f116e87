package cli

import (
	"errors"
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/memory"
)

const maxMemoryFlag = "max-memory"

// byteSize is a flag such as 512MiB. It is 0 unless it was given.
type byteSize int64

func (s *byteSize) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes == 0 || bytes > math.MaxInt64 {
		return errors.New("want a size such as 512MiB or 2GiB")
	}
	*s = byteSize(bytes)
	return nil
}

func (s *byteSize) String() string { return fmt.Sprint(int64(*s)) }

func (*byteSize) Type() string { return "size" }

// limitMemory holds the process to the command's --max-memory, or else to what there is.
func limitMemory(cmd *cobra.Command) {
	if flag := cmd.Flags().Lookup(maxMemoryFlag); flag != nil && flag.Changed {
		memory.Limit(int64(*flag.Value.(*byteSize)))
	} else {
		memory.LimitToAvailable()
	}
}

// expectSamples fails if the first sample cannot fit. One that cannot be read is left for the first pass to report.
func expectSamples(m *ir.Model, data *dataset.Set, work memory.Work) error {
	footprint := memory.Footprint{Weights: engine.WeightBytes(m), Partial: true}
	if data.Len() > 0 {
		if feed, err := data.Read(0); err == nil {
			footprint = engine.Footprint(m, feed)
		}
	}
	return memory.Expect(footprint, work)
}
