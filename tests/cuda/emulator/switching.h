// Switching between stacks: a few instructions on x86-64, and ucontext, with its system call, elsewhere.
#pragma once
#include <cstddef>

#if defined(__x86_64__) && !defined(EMULATOR_PORTABLE_SWITCH)

struct Registers { void *stack; };

extern "C" __attribute__((visibility("hidden"))) void switch_stacks(Registers *from, Registers *to);
asm(R"(
    .pushsection .text
switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

inline void prepare_stack(Registers *registers, char *stack, size_t bytes, void (*start)()) {
    void **top = reinterpret_cast<void **>(stack + bytes);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void *>(start);
    registers->stack = top - 8;
}

#else
#include <ucontext.h>

using Registers = ucontext_t;

inline void switch_stacks(Registers *from, Registers *to) { swapcontext(from, to); }

inline void prepare_stack(Registers *registers, char *stack, size_t bytes, void (*start)()) {
    getcontext(registers);
    registers->uc_stack.ss_sp = stack;
    registers->uc_stack.ss_size = bytes;
    makecontext(registers, start, 0);
}

#endif
