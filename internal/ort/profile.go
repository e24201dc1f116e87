package ort

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"qtool/internal/ort/wire"
)

// Kernel is a node of the graph that the runtime made of a model, after its fusions.
type Kernel struct {
	Name, Op string
	// Provider is spelt as in Config.
	Provider string
}

// ProviderName spells a provider as Config does, given that or the runtime's own name for it.
func ProviderName(name string) string {
	return strings.TrimSuffix(strings.ToLower(name), "executionprovider")
}

// Kernels ends the session's profile, and returns each kernel that has run, once and in order.
func (s *Session) Kernels(ctx context.Context) ([]Kernel, error) {
	response, err := s.process.call(ctx, wire.Request{EndProfile: true})
	if err != nil {
		return nil, err
	}
	profile, err := os.ReadFile(response.Profile)
	if err != nil {
		return nil, err
	}
	var events []struct {
		Name string `json:"name"`
		Args struct {
			Op       string `json:"op_name"`
			Provider string `json:"provider"`
		} `json:"args"`
	}
	if err := json.Unmarshal(profile, &events); err != nil {
		return nil, fmt.Errorf("the runtime's profile cannot be read: %w", err)
	}
	var kernels []Kernel
	seen := map[Kernel]bool{}
	for _, e := range events {
		name, isKernel := strings.CutSuffix(e.Name, "_kernel_time")
		k := Kernel{Name: name, Op: e.Args.Op, Provider: ProviderName(e.Args.Provider)}
		if isKernel && !seen[k] {
			seen[k] = true
			kernels = append(kernels, k)
		}
	}
	return kernels, nil
}
