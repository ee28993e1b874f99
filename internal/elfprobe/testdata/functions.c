/* Functions whose prologues are known to the byte. */
#define LOCAL(name, code)                                                                          \
	asm(".text\n.type " name ", @function\n" name ":\n" code "\n.size " name ", . - " name)
#define EXPORTED(name, code) LOCAL(name, ".globl " name "\n" code)

EXPORTED("pushes", "endbr64; push %rbp; pop %rbp; ret");
EXPORTED("tests", "test %rdi, %rdi; je 1f; 1: ret");
EXPORTED("spills", "mov %rdi, -8(%rsp); push %rbp; pop %rbp; ret");
EXPORTED("makes_room", "sub $8, %rsp; call 1f; add $8, %rsp; 1: ret");
EXPORTED("aligns", "endbr64; lea -8(%rsp), %rsp; push %rbp; ret");
EXPORTED("only_returns", "ret");

/* The part that a compiler splits off may come first in the table. */
LOCAL("hiddenEv.cold", "ud2");
LOCAL("hiddenEv", "mov $42, %eax; ret");
