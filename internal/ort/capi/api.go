// Package capi calls ONNX Runtime's C API without cgo. Importing it makes a binary dynamically linked, so only
// qtool-ort does.
package capi

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
)

// apiVersion is that of ONNX Runtime 1.14, the first with every function below. Later releases only add to the table.
const apiVersion = 14

// handle is one of the runtime's objects, and status its account of a failure, or 0.
type (
	handle uintptr
	status uintptr
)

// api holds the functions in use, each tagged with its place in the header's struct OrtApi.
type api struct {
	GetErrorMessage                func(status) string                                                                                `slot:"2"`
	CreateEnv                      func(level int32, id string, env *handle) status                                                   `slot:"3"`
	DisableTelemetryEvents         func(env handle) status                                                                            `slot:"6"`
	CreateSession                  func(env handle, path unsafe.Pointer, options handle, out *handle) status                          `slot:"7"`
	Run                            func(s, options handle, in **byte, feed *handle, n int, out **byte, m int, results *handle) status `slot:"9"`
	CreateSessionOptions           func(*handle) status                                                                               `slot:"10"`
	EnableProfiling                func(options handle, prefix unsafe.Pointer) status                                                 `slot:"14"`
	SetIntraOpNumThreads           func(options handle, threads int32) status                                                         `slot:"24"`
	CreateTensorAsOrtValue         func(allocator handle, shape *int, rank int, elem int32, out *handle) status                       `slot:"48"`
	IsTensor                       func(value handle, out *int32) status                                                              `slot:"50"`
	GetTensorMutableData           func(value handle, out **byte) status                                                              `slot:"51"`
	GetTensorElementType           func(info handle, out *int32) status                                                               `slot:"60"`
	GetDimensionsCount             func(info handle, out *int) status                                                                 `slot:"61"`
	GetDimensions                  func(info handle, out *int, rank int) status                                                       `slot:"62"`
	GetTensorTypeAndShape          func(value handle, out *handle) status                                                             `slot:"65"`
	GetAllocatorWithDefaultOptions func(*handle) status                                                                               `slot:"78"`
	ReleaseStatus                  func(status)                                                                                       `slot:"93"`
	ReleaseValue                   func(handle)                                                                                       `slot:"96"`
	ReleaseTensorTypeAndShapeInfo  func(handle)                                                                                       `slot:"99"`
	SessionEndProfiling            func(session, allocator handle, out **byte) status                                                 `slot:"110"`
	GetAvailableProviders          func(names ***byte, count *int32) status                                                           `slot:"125"`
	AddSessionConfigEntry          func(options handle, key, value string) status                                                     `slot:"130"`
	AppendTensorRT                 func(options, provider handle) status                                                              `slot:"170"`
	CreateTensorRTProviderOptions  func(*handle) status                                                                               `slot:"171"`
	UpdateTensorRTProviderOptions  func(provider handle, keys, values **byte, n int) status                                           `slot:"172"`
	AppendCUDA                     func(options, provider handle) status                                                              `slot:"204"`
	CreateCUDAProviderOptions      func(*handle) status                                                                               `slot:"205"`
	UpdateCUDAProviderOptions      func(provider handle, keys, values **byte, n int) status                                           `slot:"206"`
	AppendExecutionProvider        func(options handle, name string, keys, values **byte, n int) status                               `slot:"216"`
	RegisterCustomOpsLibraryV2     func(options handle, path unsafe.Pointer) status                                                   `slot:"228"`
}

// load returns a library's functions and its version.
func load(library string) (*api, string, error) {
	entry, err := findSymbol(library, "OrtGetApiBase")
	if err != nil {
		return nil, "", fmt.Errorf("%s cannot be loaded as ONNX Runtime: %w", library, err)
	}
	var getBase func() *[2]uintptr
	var getTable func(version uint32) *uintptr
	var getVersion func() string
	purego.RegisterFunc(&getBase, entry)
	purego.RegisterFunc(&getTable, getBase()[0])
	purego.RegisterFunc(&getVersion, getBase()[1])
	table := getTable(apiVersion)
	if table == nil {
		return nil, "", fmt.Errorf("%s is ONNX Runtime %s, and qtool needs 1.%d or later", library, getVersion(), apiVersion)
	}
	a := new(api)
	for field, function := range reflect.ValueOf(a).Elem().Fields() {
		slot, err := strconv.Atoi(field.Tag.Get("slot"))
		if err != nil {
			return nil, "", err
		}
		purego.RegisterFunc(function.Addr().Interface(), unsafe.Slice(table, slot+1)[slot])
	}
	return a, getVersion(), nil
}

// check turns a status into an error, and frees it.
func (a *api) check(s status) error {
	if s == 0 {
		return nil
	}
	defer a.ReleaseStatus(s)
	return errors.New(strings.TrimSpace(a.GetErrorMessage(s)))
}

func cString(s string) *byte { return &append([]byte(s), 0)[0] }

func cStrings(list []string) **byte {
	pointers := make([]*byte, len(list))
	for i, s := range list {
		pointers[i] = cString(s)
	}
	return unsafe.SliceData(pointers)
}

func goString(p *byte) string {
	length := 0
	for unsafe.Slice(p, length+1)[length] != 0 {
		length++
	}
	return string(unsafe.Slice(p, length))
}
