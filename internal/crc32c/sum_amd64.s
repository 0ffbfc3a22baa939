//go:build !purego

#include "textflag.h"

// Only Z16 and above are used, so there is no need for VZEROUPPER.

// FOLD moves the lanes of sum ahead by a multiplier, and adds those of onto.
#define FOLD(by, onto, sum) \
	VPCLMULQDQ $0x00, by, sum, Z31; \
	VPCLMULQDQ $0x11, by, sum, sum; \
	VPTERNLOGD $0x96, onto, Z31, sum

// TAKE is FOLD onto the 64 bytes at SI+at, and prefetches the same position of fetch.
#define TAKE(by, at, sum) \
	PREFETCHT1 at(SI)(DX*1); \
	FOLD(by, at(SI), sum)

// func fold(data []byte, fetch *byte, by *[6]multiplier) uint32
TEXT ·fold(SB), NOSPLIT, $0-44
	MOVQ       data_base+0(FP), SI
	MOVQ       data_len+8(FP), CX
	MOVQ       fetch+24(FP), DX
	MOVQ       by+32(FP), DI
	PREFETCHT1 (DX)
	SUBQ       SI, DX
	MOVL       $-1, AX

	// The CRC instruction takes the head, and leaves a multiple of 64 bytes.
	TESTB $7, CX
	JZ    words

bytes:
	CRC32B (SI), AX
	INCQ   SI
	DECQ   CX
	TESTB  $7, CX
	JNZ    bytes

words:
	TESTB $63, CX
	JZ    vectors

word:
	CRC32Q (SI), AX
	ADDQ   $8, SI
	SUBQ   $8, CX
	TESTB  $63, CX
	JNZ    word

vectors:
	TESTQ           CX, CX
	JZ              done
	PREFETCHT1      (SI)(DX*1)
	VMOVD           AX, X16
	VPXORD          (SI), Z16, Z16
	VBROADCASTI32X4 16(DI), Z20
	CMPQ            CX, $512
	JB              next

	// Four sums side by side hide the multiplier's latency.
	VBROADCASTI32X4 (DI), Z21
	VMOVDQU32       64(SI), Z17
	VMOVDQU32       128(SI), Z18
	VMOVDQU32       192(SI), Z19
	PREFETCHT1      64(SI)(DX*1)
	PREFETCHT1      128(SI)(DX*1)
	PREFETCHT1      192(SI)(DX*1)

wide:
	ADDQ $256, SI
	SUBQ $256, CX
	TAKE(Z21, 0, Z16)
	TAKE(Z21, 64, Z17)
	TAKE(Z21, 128, Z18)
	TAKE(Z21, 192, Z19)
	CMPQ CX, $512
	JAE  wide

	FOLD(Z20, Z17, Z16)
	FOLD(Z20, Z18, Z16)
	FOLD(Z20, Z19, Z16)
	ADDQ $192, SI
	SUBQ $192, CX
	JMP  next

narrow:
	TAKE(Z20, 0, Z16)

next:
	ADDQ $64, SI
	SUBQ $64, CX
	JNZ  narrow

	// Four lanes become one, and the CRC instruction takes that.
	VEXTRACTI32X4 $3, Z16, X17
	FOLD(32(DI), Z17, Z16)
	VEXTRACTI32X8 $1, Z16, Y17
	VPXORD        Y17, Y16, Y16
	VEXTRACTI32X4 $1, Y16, X17
	VPXORD        X17, X16, X16
	VMOVQ         X16, BX
	VPEXTRQ       $1, X16, CX
	XORL          AX, AX
	CRC32Q        BX, AX
	CRC32Q        CX, AX

done:
	PREFETCHT1 (SI)(DX*1)
	NOTL       AX
	MOVL       AX, ret+40(FP)
	RET
