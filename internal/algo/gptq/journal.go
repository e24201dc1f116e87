package gptq

import (
	"bufio"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"qtool/internal/algo/tie"
	"qtool/internal/atomicfile"
	"qtool/internal/collect"
	"qtool/internal/onnxio"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// Journal says where Round records its progress, so that the same call can go on from there after a kill, to the
// same result. Its owner removes the folder in the end. The zero Journal records nothing.
type Journal struct {
	Folder string
	// Every is the least time between two records, so that a short run writes nothing.
	Every time.Duration
	// Resumed, which may be nil, is told how many weights were taken from the folder.
	Resumed func(weights int)
}

// outcome is what the rounding of one group changed.
type outcome struct {
	Group   int
	Factors []float32
	// Codes has a list for each weight: its own grid's, and then those of its alternatives.
	Codes [][]rounding.Blocks
}

// progress heads the file of the samples, as they were after so many segments. Parts name the files of outcomes.
type progress struct {
	Segments, Weights int
	Parts             []string
}

// diary is the journal of one call.
type diary struct {
	Journal
	progress
	// folder is named after all that the result depends on, and is found only when it is needed.
	folder  func() string
	written time.Time
	unsaved []outcome
}

const samplesFile = "samples"

// fingerprint covers the program, the model, the samples, and what is asked for each weight.
func (r *rounder) fingerprint() string {
	hash := sha256.New()
	add := func(t *tensor.Tensor) {
		_, _ = fmt.Fprintln(hash, t.Type, t.Shape)
		hash.Write(t.Bytes)
		onnxio.Release(t)
	}
	program, _ := debug.ReadBuildInfo()
	_, _ = fmt.Fprintln(hash, program, r.float.Opsets, r.float.Graph, r.Rescaler != nil)
	for v := range r.float.Values() {
		if v.IsConst() {
			add(v.Const)
		}
	}
	for i := range r.data.Len() {
		// The samples are kept, so they cannot fail to be read.
		feed, _ := r.data.Read(i)
		for _, t := range feed {
			add(t)
		}
	}
	for _, w := range r.asked {
		_, _ = fmt.Fprintln(hash, w)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

// describe returns what is asked for a weight.
func describe(w *tie.Weight) string {
	text := fmt.Sprintf("%+v %d", *w.Operand, len(w.Tied))
	for _, other := range w.Others {
		text += fmt.Sprintf(" %+v", other.Grid)
	}
	return text
}

func (d *diary) note(group int, factors []float32, weights []*tie.Weight) {
	o := outcome{Group: group, Factors: factors}
	for _, w := range weights {
		var codes []rounding.Blocks
		for _, each := range w.AllCodes() {
			codes = append(codes, **each)
		}
		o.Codes = append(o.Codes, codes)
	}
	d.unsaved, d.Weights = append(d.unsaved, o), d.Weights+len(weights)
}

// record follows a segment. The file of the samples comes last, and makes the new part count.
func (d *diary) record(s *collect.Segment) error {
	d.Segments++
	if d.Folder == "" || time.Since(d.written) < d.Every {
		return nil
	}
	if err := os.MkdirAll(d.folder(), 0o700); err != nil {
		return err
	}
	d.Parts = append(d.Parts, fmt.Sprint("codes-", d.Segments))
	err := write(filepath.Join(d.folder(), d.Parts[len(d.Parts)-1]), nil, d.unsaved, func(o outcome) {
		for _, codes := range o.Codes {
			for i := range codes {
				codes[i].Release()
			}
		}
	})
	if err == nil {
		err = write(filepath.Join(d.folder(), samplesFile), &d.progress, s.Carried(), collect.Release)
	}
	d.unsaved, d.written = nil, time.Now()
	return err
}

// write stores one item at a time, so that no more than one is in memory.
func write[T any](path string, head *progress, items []T, release func(T)) error {
	return atomicfile.Write(path, func(w io.Writer) error {
		encoder := gob.NewEncoder(w)
		if head != nil {
			if err := encoder.Encode(head); err != nil {
				return err
			}
		}
		for _, item := range items {
			if err := encoder.Encode(item); err != nil {
				return err
			}
			release(item)
		}
		return nil
	})
}

func read[T any](path string, head *progress, take func(T) error) (err error) {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	decoder := gob.NewDecoder(bufio.NewReader(file))
	if head != nil {
		err = decoder.Decode(head)
	}
	for err == nil {
		var item T
		if err = decoder.Decode(&item); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = take(item)
		}
	}
	return err
}

// resume repeats on the model what an earlier run has recorded, and returns where that run stopped.
func (r *rounder) resume(aside *onnxio.Spill) (at collect.Position, err error) {
	d := &r.diary
	if _, err := os.Stat(d.Folder); err != nil {
		return at, nil
	}
	path := filepath.Join(d.folder(), samplesFile)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return at, nil
	}
	err = read(path, &d.progress, func(sample []*tensor.Tensor) error {
		kept, err := aside.KeepCopies(sample)
		at.Carried = append(at.Carried, kept)
		return err
	})
	if err == nil && len(at.Carried) != r.data.Len() {
		err = io.ErrUnexpectedEOF
	}
	weights := 0
	for i := 0; i < len(d.Parts) && err == nil; i++ {
		err = read(filepath.Join(d.folder(), d.Parts[i]), nil, func(o outcome) error {
			weights += len(o.Codes)
			return r.repeat(o)
		})
	}
	if err == nil && weights != d.Weights {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return at, fmt.Errorf("cannot resume from %s: %w; remove it to start again", d.Folder, err)
	}
	if d.Resumed != nil {
		d.Resumed(weights)
	}
	at.Segments = d.Segments
	return at, nil
}

func (r *rounder) repeat(o outcome) (err error) {
	if o.Group >= len(r.groups) || len(o.Codes) != len(r.groups[o.Group].weights) {
		return errors.New("it is damaged")
	}
	weights := r.groups[o.Group].weights
	if o.Factors != nil {
		if _, err := r.Rescaler.Scale(weights, o.Factors); err != nil {
			return err
		}
	}
	for i, w := range weights {
		for j, to := range w.AllCodes() {
			if *to, err = o.Codes[i][j].Kept(r.Spill); err != nil {
				return err
			}
		}
	}
	return nil
}
