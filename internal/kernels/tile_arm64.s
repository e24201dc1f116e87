// avo has no arm64, so this one is written by hand.

#include "go_asm.h"
#include "textflag.h"

// The sums are V0 to V23, three for each row. Go's assembler lacks FADD, FMAX and FMIN for vectors, so those
// are encoded here, with registers given by number.
#define VECTOR(op, d, m) WORD $((op) | ((m)<<16) | ((d)<<5) | (d))
#define FADD(d, m) VECTOR(0x4e20d400, d, m)
#define FMAX(d, m) VECTOR(0x4e20f400, d, m)
#define FMIN(d, m) VECTOR(0x4ea0f400, d, m)

#define EACH_ROW(DO) \
	DO(0, V0, V1, V2, R1); \
	DO(3, V3, V4, V5, R2); \
	DO(6, V6, V7, V8, R3); \
	DO(9, V9, V10, V11, R4); \
	DO(12, V12, V13, V14, R5); \
	DO(15, V15, V16, V17, R6); \
	DO(18, V18, V19, V20, R7); \
	DO(21, V21, V22, V23, R8)

// START zeroes a row's sums and points at its part of A. R9 walks down A, R10 at a time, as far as R11.
#define START(n, s0, s1, s2, a) \
	VEOR s0.B16, s0.B16, s0.B16; \
	VEOR s1.B16, s1.B16, s1.B16; \
	VEOR s2.B16, s2.B16, s2.B16; \
	CMP  R11, R9; \
	CSEL LO, R9, R11, a; \
	ADD  R10, R9

#define MULTIPLY(n, s0, s1, s2, a) \
	VLD1R.P 4(a), [V27.S4]; \
	VFMLA   V24.S4, V27.S4, s0.S4; \
	VFMLA   V25.S4, V27.S4, s1.S4; \
	VFMLA   V26.S4, V27.S4, s2.S4

#define ADD_COLUMNS(n, s0, s1, s2, a) FADD(n, 24); FADD(n+1, 25); FADD(n+2, 26)

// In the epilogue R9 walks down a matrix whose rows are R10 apart, or along the rows' biases.
#define ADD_MATRIX(n, s0, s1, s2, a) \
	VLD1 (R9), [V24.S4, V25.S4, V26.S4]; \
	ADD  R10, R9; \
	ADD_COLUMNS(n, s0, s1, s2, a)

#define ADD_ROW_BIAS(n, s0, s1, s2, a) \
	VLD1R.P 4(R9), [V24.S4]; \
	FADD(n, 24); FADD(n+1, 24); FADD(n+2, 24)

#define CLAMP(n, s0, s1, s2, a) \
	FMAX(n, 24); FMAX(n+1, 24); FMAX(n+2, 24); \
	FMIN(n, 25); FMIN(n+1, 25); FMIN(n+2, 25)

#define STORE(n, s0, s1, s2, a) \
	VST1 [s0.S4, s1.S4, s2.S4], (R9); \
	ADD  R10, R9

// GIVEN points R9 at a slice, or jumps if the slice is empty.
#define GIVEN(field, otherwise) \
	MOVD (field+8)(R0), R9; \
	CBZ  R9, otherwise; \
	MOVD field(R0), R9

// func floatTileNEON(t *tile)
TEXT ·floatTileNEON(SB), NOSPLIT, $0-8
	MOVD t+0(FP), R0
	MOVD tile_a(R0), R9
	MOVD tile_aStride(R0), R10
	LSL  $2, R10
	MOVD tile_rows(R0), R11
	SUB  $1, R11
	MUL  R10, R11
	ADD  R9, R11
	EACH_ROW(START)
	MOVD tile_b(R0), R9
	MOVD tile_depth(R0), R10

step:
	VLD1.P 48(R9), [V24.S4, V25.S4, V26.S4]
	EACH_ROW(MULTIPLY)
	SUB    $1, R10
	CBNZ   R10, step

	MOVD  tile_cStride(R0), R10
	LSL   $2, R10
	MOVBU tile_accumulate(R0), R9
	CBZ   R9, row_bias
	MOVD  tile_c(R0), R9
	EACH_ROW(ADD_MATRIX)

row_bias:
	GIVEN(tile_rowBias, column_bias)
	EACH_ROW(ADD_ROW_BIAS)

column_bias:
	GIVEN(tile_colBias, residual)
	VLD1 (R9), [V24.S4, V25.S4, V26.S4]
	EACH_ROW(ADD_COLUMNS)

residual:
	GIVEN(tile_residual, clamp)
	EACH_ROW(ADD_MATRIX)

clamp:
	MOVBU tile_clamp(R0), R9
	CBZ   R9, store
	MOVWU tile_lo(R0), R9
	VDUP  R9, V24.S4
	MOVWU tile_hi(R0), R9
	VDUP  R9, V25.S4
	EACH_ROW(CLAMP)

store:
	MOVD tile_c(R0), R9
	EACH_ROW(STORE)
	RET
