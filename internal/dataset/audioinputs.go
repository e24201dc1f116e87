package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"qtool/internal/audio"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// audioRole is what an input of a model of sound wants.
type audioRole int

const (
	unknownAudioRole audioRole = iota
	sound
	soundMask
	soundLength
	sampleRate
)

func isRateName(name string) bool {
	return slices.Contains([]string{"sr", "sample_rate", "sampling_rate"}, strings.ToLower(name))
}

func audioRoleOf(input *ir.Value) audioRole {
	switch t := input.Type; {
	case !tensor.Castable(t.Elem):
	case isRateName(input.Name) && t.Rank() <= 1:
		return sampleRate
	case RoleOf(input.Name) == AttentionMask && t.Rank() == 2:
		return soundMask
	case t.Elem.IsInteger() && t.Rank() == 1 && strings.Contains(strings.ToLower(input.Name), "len"):
		return soundLength
	case t.Elem.IsFloat() && t.Rank() != 0:
		return sound
	}
	return unknownAudioRole
}

// audioInputs knows how to fill each input of a model from chunks of sound.
type audioInputs struct {
	inputs    []*ir.Value
	roles     []audioRole
	signal    *ir.Value
	extractor *audio.Extractor
	// chunk is the number of samples that each chunk is padded to, or 0.
	batch, chunk, overlap int
}

// The defaults are those of most models of speech. Streaming ones take 32 ms at a time, after 4 ms of context.
const (
	usualRate                           = 16000
	usualStepMillis, usualOverlapMillis = 32, 4
)

func newAudioInputs(inputs []*ir.Value, opts Options) (*audioInputs, error) {
	in := &audioInputs{inputs: inputs, batch: 1}
	for _, input := range inputs {
		in.roles = append(in.roles, audioRoleOf(input))
	}
	first := slices.Index(in.roles, sound)
	if first < 0 || slices.ContainsFunc(inputs, func(v *ir.Value) bool { return RoleOf(v.Name) == TokenIDs }) {
		return nil, fmt.Errorf("holds recordings, and the model takes %s", strings.Join(inputNames(inputs), ", "))
	}
	in.signal = inputs[first]
	for i, input := range inputs {
		if in.roles[i] == unknownAudioRole || in.roles[i] == sound && i != first {
			const advice = "give --state OUTPUT=%[1]s if it is a state that an output returns, or --const %[1]s=VALUE if it is a setting"
			return nil, fmt.Errorf("recordings cannot fill input %[1]q (%[2]s); "+advice, input.Name, describe(input.Type))
		}
	}
	if in.signal.Type.Rank() > 1 {
		in.batch = max(fixedSize(in.signal, 0), 1)
	}
	if in.batch > 1 && len(opts.States) > 0 {
		return nil, fmt.Errorf("--state needs a model that takes one recording at a time, and this takes batches of %d", in.batch)
	}
	if err := in.chooseExtractor(opts); err != nil {
		return nil, err
	}
	return in, in.chooseChunks(opts)
}

func (in *audioInputs) chooseExtractor(opts Options) error {
	rate := opts.Audio.Rate
	for name, value := range opts.Constants {
		if stated, err := strconv.Atoi(value); err == nil && isRateName(name) {
			rate = cmp.Or(rate, stated)
		}
	}
	if opts.Audio.Config == "" {
		if in.timeAxis() < 0 {
			return fmt.Errorf("input %q is %s, which is not a waveform; give --preprocess preprocessor_config.json", in.signal.Name, describe(in.signal.Type))
		}
		if rate == 0 && !slices.Contains(in.roles, sampleRate) {
			opts.Warn(fmt.Sprintf("the recordings are fed at %d Hz and not normalised; --preprocess or --sample-rate says what the model takes", usualRate))
		}
		in.extractor = audio.Waveform(cmp.Or(rate, usualRate))
		return audio.CheckRate(in.extractor.Rate)
	}
	content, err := ReadTextFile(opts.Audio.Config)
	if err == nil {
		in.extractor, err = audio.ParseConfig(content)
	}
	if err == nil && rate != 0 && rate != in.extractor.Rate {
		err = fmt.Errorf("sampling_rate is %d, and %d was asked for", in.extractor.Rate, rate)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", opts.Audio.Config, err)
	}
	return nil
}

// timeAxis returns the axis along which the input takes a waveform, or -1. Any other after the batch's must be 1.
func (in *audioInputs) timeAxis() int {
	shape := in.signal.Type.Shape
	switch {
	case shape == nil:
		return 1
	case len(shape) <= 2:
		return len(shape) - 1
	case len(shape) == 3 && shape[2].Size == 1:
		return 1
	case len(shape) == 3 && (shape[1].Size == 1 || shape[1].Size < 0 && shape[2].Size < 0):
		return 2
	}
	return -1
}

func (in *audioInputs) chooseChunks(opts Options) error {
	rate, window := in.extractor.Rate, in.extractor.Window
	in.chunk = opts.Audio.Chunk
	if in.extractor.Raw && in.timeAxis() >= 0 {
		in.chunk = cmp.Or(in.chunk, fixedSize(in.signal, in.timeAxis()))
	}
	guessed := in.chunk == 0 && window == 0 && len(opts.States) > 0
	switch {
	case opts.Audio.Overlap != nil:
		in.overlap = *opts.Audio.Overlap
	case guessed:
		in.overlap = rate * usualOverlapMillis / 1000
	}
	if guessed {
		in.chunk = rate*usualStepMillis/1000 + in.overlap
		opts.Warn(fmt.Sprintf("the model does not state the length of a chunk; taking --chunk %d --overlap %d at %d Hz", in.chunk, in.overlap, rate))
	}
	switch size := cmp.Or(in.chunk, window); {
	case window > 0 && size > window:
		return fmt.Errorf("--chunk %d is over the %d samples that the features hold", size, window)
	case size == 0 && in.overlap > 0:
		return errors.New("--overlap needs --chunk, since the model takes any length")
	case size > 0 && in.overlap >= size:
		return fmt.Errorf("--overlap %d leaves nothing new in a chunk of %d", in.overlap, size)
	}
	return nil
}

// feed pads the rows to one length.
func (in *audioInputs) feed(rows [][]float32, b *buffers) ([]*tensor.Tensor, error) {
	length := in.chunk
	for _, row := range rows {
		length = max(length, len(row))
	}
	var features audio.Features
	var values []float32
	var mask, lengths []int64
	for _, row := range rows {
		features = in.extractor.Extract(row, length)
		values, lengths = append(values, features.Values...), append(lengths, int64(features.Heard))
		if slices.Contains(in.roles, soundMask) {
			mask = slices.Concat(mask, slices.Repeat([]int64{1}, features.Heard), make([]int64, features.Steps-features.Heard))
		}
	}
	return readEach(in.inputs, b, func(i int) (*tensor.Tensor, error) {
		switch want := in.inputs[i].Type; in.roles[i] {
		case soundMask:
			return tensor.Cast(tensor.Of(mask, len(rows), features.Steps), want.Elem), nil
		case soundLength:
			return tensor.Vector(lengths...), nil
		case sampleRate:
			return tensor.Cast(tensor.Of([]int64{int64(in.extractor.Rate)}, slices.Repeat([]int{1}, len(want.Shape))...), want.Elem), nil
		}
		return tensor.Of(values, in.shape(features.Shape)...), nil
	})
}

// shape adds the batch's axis to the shape of one row's features, and to a waveform's that of its one channel.
func (in *audioInputs) shape(features []int) []int {
	if axis := in.timeAxis(); in.extractor.Raw && axis >= 0 {
		shape := []int{in.batch, 1, 1}[:max(in.signal.Type.Rank(), axis+1)]
		shape[axis] = features[0]
		return shape
	}
	return append([]int{in.batch}, features...)
}
