package neon

import (
	"fmt"
	"log"

	"github.com/mmcloughlin/avo/gotypes"
)

// Args reads a routine's parameters, or the fields of the struct that it takes by pointer.
type Args struct {
	// signature is nil for a struct.
	signature *gotypes.Signature
	pointer   Int
	// within is the offset of the struct in the one that holds it, if there is one.
	structName, within string
}

// Function starts a routine. Parameters are laid out as on amd64, so avo finds their offsets.
func Function(name, signature string) Args {
	parsed, err := gotypes.ParseSignature(signature)
	if err != nil {
		log.Fatal(err)
	}
	begin(name, signature, parsed.Bytes())
	return Args{signature: parsed}
}

// Routine starts a routine whose one parameter points to a struct of the kernels package.
func Routine(name, structName string) Args {
	begin(name, "func(args *"+structName+")", 8)
	return Args{pointer: LoadInt(Memory{symbol: "args+0(FP)"}), structName: structName}
}

func begin(name, signature string, argumentBytes int) {
	current = &routine{name: name + "NEON", signature: signature, argumentBytes: argumentBytes}
	routines = append(routines, current)
}

// Within returns the fields of an embedded struct.
func (a Args) Within(name string) Args {
	return Args{pointer: a.pointer, structName: name, within: a.structName + "_" + name + "+"}
}

func onStack(c gotypes.Component) Memory {
	resolved, err := c.Resolve()
	if err != nil {
		log.Fatal(err)
	}
	return Memory{symbol: resolved.Addr.Asm()}
}

// inStruct names a field's offset as go_asm.h does.
func (a Args) inStruct(name string, offset int) Memory {
	return Memory{base: a.pointer, symbol: fmt.Sprintf("(%s%s_%s+%d)", a.within, a.structName, name, offset)}
}

// Field returns the address of a number, a pointer or a bool.
func (a Args) Field(name string) Memory {
	if a.signature != nil {
		return onStack(a.signature.Params().Lookup(name))
	}
	return a.inStruct(name, 0)
}

// Result returns the address of the routine's result.
func (a Args) Result() Memory { return onStack(a.signature.Results().At(0)) }

// Base loads the address of a slice's first element.
func (a Args) Base(name string) Int {
	if a.signature != nil {
		return LoadInt(onStack(a.signature.Params().Lookup(name).Base()))
	}
	return LoadInt(a.inStruct(name, 0))
}

// Len loads a slice's length.
func (a Args) Len(name string) Int {
	if a.signature != nil {
		return LoadInt(onStack(a.signature.Params().Lookup(name).Len()))
	}
	return LoadInt(a.inStruct(name, 8))
}

// Int loads an integer or a pointer.
func (a Args) Int(name string) Int { return LoadInt(a.Field(name)) }

// Byte loads a byte or a bool.
func (a Args) Byte(name string) Int { return compute("MOVBU %v, %v", a.Field(name)) }

// Bytes loads a count of 32-bit elements as a count of bytes.
func (a Args) Bytes(name string) Int { return a.Int(name).Times(4) }

// Splat returns a new register with a 32-bit value in every lane.
func (a Args) Splat(name string) Vector { return Splat(a.Field(name)) }
