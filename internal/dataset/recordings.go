package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"qtool/internal/audio"
	"qtool/internal/ir"
	"qtool/internal/memory"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// Audio says how recordings become feeds. Zero fields are unset.
type Audio struct {
	// Config is the path of a preprocessor_config.json. Without one, the model gets the samples as they are.
	Config string
	// Rate is the sample rate that the model takes, in hertz.
	Rate int
	// Chunk is the number of samples in one feed. The first Overlap of them repeat the end of the feed before.
	Chunk   int
	Overlap *int
}

func isRecording(path string) bool {
	return slices.Contains([]string{".wav", ".wave", ".flac", ".mp3", ".ogg", ".oga", ".opus"}, extension(path))
}

// isOtherRecording reports sound that cannot be decoded, and that must not be passed over in silence.
func isOtherRecording(path string) bool {
	return slices.Contains([]string{".m4a", ".aac", ".aif", ".aiff", ".amr", ".au", ".caf", ".sph", ".webm", ".wma"}, extension(path))
}

var errOtherRecordings = errors.New("sound in this format is not supported; save it as WAV, FLAC, MP3 or Ogg")

// chunk is a stretch of a recording at the model's rate. It may start before the recording does, in silence.
type chunk struct {
	file       string
	start, end int
	// number counts the recording's chunks before this one.
	number int
}

// openRecordings makes a row of each chunk.
func openRecordings(files []string, inputs []*ir.Value, opts Options) (*source, error) {
	in, err := newAudioInputs(inputs, opts)
	if err != nil {
		return nil, err
	}
	s, signals := &source{batch: in.batch, audio: true}, &signalCache{rate: in.extractor.Rate}
	var chunks []chunk
	for _, file := range files {
		// A file that cannot be opened gets one chunk, and fails when that is read.
		length := 1
		_ = withRecording(file, func(r *audio.Recording) error {
			length = audio.ResampledLength(r.Length, r.Rate, signals.rate)
			return nil
		})
		for _, c := range in.cut(file, length) {
			chunks, s.files = append(chunks, c), append(s.files, file)
		}
	}
	if s.rows = len(chunks); s.rows < in.batch {
		return nil, fmt.Errorf("holds %s of sound, and the model takes batches of %d", text.Count(s.rows, "chunk"), in.batch)
	}
	s.preceding = func(sample int) int { return chunks[sample].number }
	s.place = func(row int) string {
		if c := chunks[row]; c.number > 0 {
			return fmt.Sprintf(" at %.2f s", float64(c.start+in.overlap)/float64(signals.rate))
		}
		return ""
	}
	s.read = func(sample int, b *buffers) ([]*tensor.Tensor, error) {
		rows := make([][]float32, in.batch)
		for i, c := range chunks[sample*in.batch:][:in.batch] {
			signal, err := signals.get(c.file)
			if err != nil && in.batch > 1 {
				err = fmt.Errorf("%s: %w", c.file, err)
			}
			if err != nil {
				return nil, err
			}
			rows[i] = append(make([]float32, max(-c.start, 0)), signal[max(c.start, 0):c.end]...)
		}
		return in.feed(rows, b)
	}
	return s, nil
}

// longestSeconds bounds a feed whose length nothing states, since attention grows with the square of it.
const longestSeconds = 30

// cut divides a recording into chunks. Where their size is free they are equal, so that none is too short to run.
func (in *audioInputs) cut(file string, length int) (chunks []chunk) {
	step := cmp.Or(in.chunk, in.extractor.Window) - in.overlap
	if step <= 0 {
		count := (length-1)/(longestSeconds*in.extractor.Rate) + 1
		step = (length-1)/count + 1
	}
	for start := 0; start < length; start += step {
		chunks = append(chunks, chunk{file: file, start: start - in.overlap, end: min(start+step, length), number: len(chunks)})
	}
	return chunks
}

func withRecording(file string, use func(*audio.Recording) error) (err error) {
	f, size, err := openFile(file)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if size > maxSampleBytes {
		return fmt.Errorf("%d bytes are over the limit of %d GiB", size, maxSampleBytes>>30)
	}
	r, err := audio.Open(io.NewSectionReader(f, 0, size))
	if err != nil {
		return err
	}
	return use(r)
}

// cachedBytes bounds the decoded sound that is kept beside the latest recording: 70 minutes at 16 kHz.
const cachedBytes = 256 << 20

// signalCache keeps recordings decoded and resampled, since each chunk needs the whole.
type signalCache struct {
	rate int

	mu     sync.Mutex
	loads  map[string]func() ([]float32, error)
	loaded int64
}

func (c *signalCache) get(file string) ([]float32, error) {
	c.mu.Lock()
	load := c.loads[file]
	if load == nil {
		if c.loads == nil || c.loaded > memory.Share(cachedBytes) {
			c.loads, c.loaded = map[string]func() ([]float32, error){}, 0
		}
		load = sync.OnceValues(func() ([]float32, error) { return c.load(file) })
		c.loads[file] = load
	}
	c.mu.Unlock()
	return load()
}

func (c *signalCache) load(file string) (signal []float32, err error) {
	err = withRecording(file, func(r *audio.Recording) error {
		if audio.ResampledLength(r.Length, r.Rate, c.rate) > audio.MaxLength {
			return audio.ErrTooLong
		}
		decoded, err := r.Decode()
		signal = audio.Resample(decoded, r.Rate, c.rate)
		return err
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loaded += int64(len(signal) * tensor.Float32.Size())
	return signal, err
}
