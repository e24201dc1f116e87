package simd

import (
	"log"
	"path/filepath"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Args reads the fields of the struct that a routine takes by pointer.
type Args struct{ fields gotypes.Component }

// Declarations makes the types in one file of the kernels package known. The file must compile on its own.
func Declarations(file string) { build.Package(filepath.Join("..", "..", file)) }

// Routine starts a routine whose one parameter points to a struct from Declarations.
func Routine(name, structName string) Args {
	build.TEXT(name, attr.NOSPLIT, "func(args *"+structName+")")
	build.Pragma("noescape")
	return Args{build.Dereference(build.Param("args"))}
}

func memory(c gotypes.Component) operand.Mem {
	resolved, err := c.Resolve()
	if err != nil {
		log.Fatal(err)
	}
	return resolved.Addr
}

// Param returns the address of a parameter. avo would load a float with an SSE instruction, which stalls among AVX ones.
func Param(name string) operand.Mem { return memory(build.Param(name)) }

// Within returns the fields of a field that is itself a struct.
func (a Args) Within(name string) Args { return Args{a.fields.Field(name)} }

// Field returns the address of a number or bool.
func (a Args) Field(name string) operand.Mem { return memory(a.fields.Field(name)) }

// Len returns the address of a slice's length.
func (a Args) Len(name string) operand.Mem { return memory(a.fields.Field(name).Len()) }

// Int loads an integer.
func (a Args) Int(name string) reg.Register { return build.Load(a.fields.Field(name), build.GP64()) }

// Bytes loads a count of 32-bit elements as a count of bytes.
func (a Args) Bytes(name string) reg.Register {
	r := a.Int(name)
	build.SHLQ(operand.Imm(2), r)
	return r
}

// Base loads the address of a slice's first element.
func (a Args) Base(name string) reg.Register {
	return build.Load(a.fields.Field(name).Base(), build.GP64())
}

// Copy returns a new register with the value of r.
func Copy(r operand.Op) reg.Register {
	c := build.GP64()
	build.MOVQ(r, c)
	return c
}

// Repeat emits a loop that runs body count times, and counts that register down. The count must be positive.
func Repeat(label string, count reg.Register, body func()) {
	build.Label(label)
	body()
	build.DECQ(count)
	build.JNZ(operand.LabelRef(label))
}
