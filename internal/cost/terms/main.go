// Terms prints the amounts of work in prepared models, to which interop/bench/costs.py fits a table of costs.
// It is not part of the qtool binary.
//
// Usage: terms BACKEND DATA PREPARED...
//
// For each model it prints a line of JSON, with the amounts by row as planned and with every layer in float.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"qtool/internal/backend"
	"qtool/internal/cost"
	"qtool/internal/dataset"
	"qtool/internal/infer"
	"qtool/internal/onnxio"
	"qtool/internal/plan"
)

type amounts struct {
	Planned []backend.Terms `json:"planned"`
	Float   []backend.Terms `json:"float"`
}

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "terms:", err)
		os.Exit(1)
	}
}

func run(args []string, out io.Writer) error {
	if len(args) < 3 {
		return errors.New("give a backend, the data, and one or more prepared models")
	}
	b, err := backend.Load(args[0])
	if err != nil {
		return err
	}
	for _, path := range args[2:] {
		found, err := count(path, args[1], b.CostTable())
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if err := json.NewEncoder(out).Encode(found); err != nil {
			return err
		}
	}
	return nil
}

func count(modelPath, dataPath string, table *backend.CostTable) (_ *amounts, err error) {
	file, err := onnxio.Load(modelPath)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	m := file.Model
	p, err := plan.Read(m)
	if err != nil {
		return nil, err
	}
	data, err := dataset.Open(dataPath, m.Graph.Feeds(), dataset.Options{})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, data.Close()) }()
	infer.Types(m)
	shapes, err := cost.Trace(context.Background(), m, data, 0)
	if err != nil {
		return nil, err
	}
	var floated []plan.Layer
	for i := range p.Layers {
		floated = append(floated, p.Layers[i].Floated(""))
	}
	prices := cost.New(m, shapes, table)
	return &amounts{Planned: prices.Amounts(p.Layers), Float: prices.Amounts(floated)}, nil
}
