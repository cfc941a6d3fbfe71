// All that depends on the processor.
#pragma once

#include <stdbool.h>
#include <sys/syscall.h>
#include <ucontext.h>

// Where glibc keeps a thread's id, from its thread pointer. It is checked before any use.
#define TID_OFFSET 0x2d0
#define RSEQ_SIGNATURE 0x53053053
// The length of the `syscall` instruction.
#define CALL_BYTES 2

// A system call, and the place from which it is made.
struct call {
  long number;
  long args[6];
  long stack;
  // The address of the instruction that follows.
  long next;
};

// Gives the result, or the negated error number. It leaves `errno` alone.
static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
  register long r10 __asm__("r10") = d;
  register long r8 __asm__("r8") = e;
  register long r9 __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
}

static inline char *thread_pointer(void) {
  char *pointer;
  __asm__("mov %%fs:0, %0" : "=r"(pointer));
  return pointer;
}

// `clone` for a process. `tid` gets the id in the copy.
static inline long clone_process(long flags, int *tid) {
  return system_call(SYS_clone, flags, 0, 0, (long)tid, 0, 0);
}

// `clone` for a thread, which runs `entry(argument)` on `stack` and must not return from it.
static inline long clone_thread(long flags, void *stack, int *tid, int *exit_word, void *pointer, void (*entry)(void *),
                                void *argument) {
  long result = SYS_clone;
  register void *r10 __asm__("r10") = exit_word;
  register void *r8 __asm__("r8") = pointer;
  __asm__ volatile(
      "syscall\n"
      "test %%rax, %%rax\n"
      "jnz 1f\n"
      "and $-16, %%rsp\n"
      "mov %[argument], %%rdi\n"
      "call *%[entry]\n"
      "1:"
      : "+&a"(result)
      : "D"(flags), "S"(stack), "d"(tid), "r"(r10), "r"(r8), [entry] "r"(entry), [argument] "r"(argument)
      : "rcx", "r11", "memory");
  return result;
}

// What a signal handler returns to. Unwinders know a signal's frame by these very instructions.
__attribute__((naked, unused)) static void signal_return(void) { __asm__("movq $15, %rax\n syscall"); }

// Restores all the registers of a signal's context, from any depth and in any thread.
__attribute__((noreturn)) static inline void resume_context(ucontext_t *context) {
  __asm__ volatile("mov %0, %%rsp\n syscall" : : "r"(context), "a"((long)SYS_rt_sigreturn) : "memory");
  __builtin_unreachable();
}

// Reads a context as if it were just after a system call. `number` is then the call's result.
static inline struct call context_call(const ucontext_t *context) {
  const greg_t *r = context->uc_mcontext.gregs;
  return (struct call){.number = r[REG_RAX],
                       .args = {r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10], r[REG_R8], r[REG_R9]},
                       .stack = r[REG_RSP],
                       .next = r[REG_RIP]};
}

// Whether a system call was interrupted, and wound back to be made again. The instruction leaves its end in rcx.
static inline bool is_wound_back(const ucontext_t *context) {
  const greg_t *r = context->uc_mcontext.gregs;
  const unsigned char *code = (const unsigned char *)r[REG_RIP];
  return r[REG_RCX] == r[REG_RIP] + CALL_BYTES && code[0] == 0x0f && code[1] == 0x05;
}

static inline void wind_back(ucontext_t *context, const struct call *call) {
  context->uc_mcontext.gregs[REG_RAX] = call->number;
  context->uc_mcontext.gregs[REG_RIP] = call->next - CALL_BYTES;
}

static inline void set_result(ucontext_t *context, const struct call *call, long result) {
  context->uc_mcontext.gregs[REG_RAX] = result;
  context->uc_mcontext.gregs[REG_RIP] = call->next;
}
