#include "textflag.h"

// The assembler would drop a branch to the next instruction.
TEXT emulated<>(SB), NOSPLIT|NOFRAME, $0-0
	WORD $0x14000001
	RET

TEXT stepped<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVD R1, R0
	RET

TEXT ·addresses(SB), NOSPLIT, $0-16
	MOVD $emulated<>(SB), R0
	MOVD R0, emulated+0(FP)
	MOVD $stepped<>(SB), R0
	MOVD R0, stepped+8(FP)
	RET

TEXT ·runEmulated(SB), NOSPLIT, $0-8
	MOVD times+0(FP), R1

again:
	CALL emulated<>(SB)
	SUBS $1, R1
	BGT  again
	RET

TEXT ·runStepped(SB), NOSPLIT, $0-8
	MOVD times+0(FP), R1

again:
	CALL stepped<>(SB)
	SUBS $1, R1
	BGT  again
	RET

// A return probe replaces the address that this finds in the link register.
TEXT returning<>(SB), NOSPLIT|NOFRAME, $0-0
	MOVD LR, R0
	RET

TEXT ·returnAddress(SB), NOSPLIT, $0-16
	CALL returning<>(SB)
	MOVD R0, seen+0(FP)
	MOVD $returning<>(SB), R0
	MOVD R0, function+8(FP)
	RET
