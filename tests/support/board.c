/* Runs an exported object, with hooks that reach the accelerator by way of board.py.
 * The registers are plain memory, which each hook exchanges with the simulation. */
#include "net.h"

#if __STDC_HOSTED__
#include <unistd.h>
#else
/* With no C library, these are Linux's system calls, which qemu-user serves. */
static long system_call(long number, long file, const void *data, long size) {
#ifdef __riscv
    register long n __asm__("a7") = number, a __asm__("a0") = file, c __asm__("a2") = size;
    register const void *b __asm__("a1") = data;
    __asm__ volatile("ecall" : "+r"(a) : "r"(n), "r"(b), "r"(c) : "memory");
#else
    register long a __asm__("r0") = file, c __asm__("r2") = size;
    register const void *b __asm__("r1") = data;
    __asm__ volatile("push {r7}; mov r7, %1; svc 0; pop {r7}" : "+r"(a) : "r"(number), "r"(b), "r"(c) : "memory");
#endif
    return a;
}
#define read(...) system_call(READ, __VA_ARGS__)
#define write(...) system_call(READ + 1, __VA_ARGS__)
#define _exit(status) system_call(EXIT, status, 0, 0)
#define main _start
#endif

enum { READY, WAIT, CLEAN, INVALIDATE };
static _Alignas(64) char memory[MEMORY_BYTES];
static uint32_t registers[64];

static void send(const void *data, size_t size) {
    for (size_t done = 0; done < size;) done += write(1, (const char *)data + done, size - done);
}

static void receive(void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        long count = read(0, (char *)data + done, size - done);
        if (count <= 0) _exit(0);
        done += count;
    }
}

/* The accelerator sees everything at another address than the processor does. */
static uint64_t address(void *context, const void *pointer) {
    return (uintptr_t)pointer - ((uintptr_t)context & ~(uintptr_t)0xfff) + 0x50000000;
}

static int tell(uint32_t kind, uint32_t word, size_t size) {
    uint32_t message[] = {kind, word, size};
    int answer;
    send(message, sizeof message);
    send(registers, sizeof registers);
    receive(registers, sizeof registers);
    receive(&answer, sizeof answer);
    return answer;
}

static int wait_hook(void *context) { return tell(WAIT, 0, 0); }

static void clean(void *context, const void *start, size_t bytes) {
    tell(CLEAN, address(context, start), bytes);
    send(start, bytes);
}

static void invalidate(void *context, void *start, size_t bytes) {
    tell(INVALIDATE, address(context, start), bytes);
    receive(start, bytes);
}

int main(void) {
    for (int index = 0; index < 64; index++) ((volatile uint32_t *)registers)[index] = 0xeeeeeeee; /* Unwritten. */
    static byoc_device device = {registers, memory, wait_hook, clean, invalidate, ADDRESS_HOOK};
    for (int status = 0, is_first = 1;; is_first = 0) {
        tell(READY, status, sizeof memory);
        send(memory, sizeof memory);
        receive(memory, sizeof memory);
#ifdef NET_STATE_BYTES
        if (is_first) net_reset(memory + STATE);
#endif
        status = net_run(ARGUMENTS, &device);
    }
}
