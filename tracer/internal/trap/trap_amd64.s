#include "textflag.h"

// The assembler would drop a NOP.
TEXT emulated<>(SB), NOSPLIT|NOFRAME, $0-0
	BYTE $0x90
	RET

TEXT stepped<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ CX, AX
	RET

TEXT ·addresses(SB), NOSPLIT, $0-16
	LEAQ emulated<>(SB), AX
	MOVQ AX, emulated+0(FP)
	LEAQ stepped<>(SB), AX
	MOVQ AX, stepped+8(FP)
	RET

TEXT ·runEmulated(SB), NOSPLIT, $0-8
	MOVQ times+0(FP), CX

again:
	CALL emulated<>(SB)
	DECQ CX
	JG   again
	RET

TEXT ·runStepped(SB), NOSPLIT, $0-8
	MOVQ times+0(FP), CX

again:
	CALL stepped<>(SB)
	DECQ CX
	JG   again
	RET

// A return probe replaces the address that this finds on the stack.
TEXT returning<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVQ (SP), AX
	RET

TEXT ·returnAddress(SB), NOSPLIT, $0-16
	CALL returning<>(SB)
	MOVQ AX, seen+0(FP)
	LEAQ returning<>(SB), AX
	MOVQ AX, function+8(FP)
	RET
