package capi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unsafe"
)

// providers lists those that the library was built with, without the ending that all their names share.
func (a *api) providers() ([]string, error) {
	var list **byte
	var count int32
	if err := a.check(a.GetAvailableProviders(&list, &count)); err != nil {
		return nil, err
	}
	var names []string
	for _, name := range unsafe.Slice(list, count) {
		names = append(names, strings.TrimSuffix(goString(name), "ExecutionProvider"))
	}
	return names, nil
}

// appendedAs holds the providers that are listed under one spelling and appended under another.
var appendedAs = map[string]string{"Xnnpack": "XNNPACK", "Dml": "DML", "WebGpu": "WebGPU"}

// appendProvider puts a provider, named in lower case, ahead of the CPU's.
func (a *api) appendProvider(options handle, name string, settings map[string]string) error {
	available, err := a.providers()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(available, func(p string) bool { return strings.EqualFold(p, name) })
	if i < 0 {
		return fmt.Errorf("this build has no provider %q; it has %s", name, strings.ToLower(strings.Join(available, ", ")))
	}
	var keys, values []string
	for key, value := range settings {
		keys, values = append(keys, key), append(values, value)
	}
	// NVIDIA's two providers have functions of their own.
	create, update, add := a.CreateCUDAProviderOptions, a.UpdateCUDAProviderOptions, a.AppendCUDA
	switch name {
	case "cpu":
		return nil
	case "cuda":
	case "tensorrt":
		create, update, add = a.CreateTensorRTProviderOptions, a.UpdateTensorRTProviderOptions, a.AppendTensorRT
	default:
		spelling := cmp.Or(appendedAs[available[i]], available[i])
		return a.check(a.AppendExecutionProvider(options, spelling, cStrings(keys), cStrings(values), len(keys)))
	}
	var provider handle
	if err := a.check(create(&provider)); err != nil {
		return err
	}
	if err := a.check(update(provider, cStrings(keys), cStrings(values), len(keys))); err != nil {
		return err
	}
	return a.check(add(options, provider))
}
