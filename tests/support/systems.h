/* `send` and `receive` on the standard streams, for a test's program on each system of systems.py.
 * All but the hosted ones have no C library. The program ends when its input does. */
#include <stddef.h>
#include <stdint.h>

#if __STDC_HOSTED__
#include <unistd.h>

#elif defined(__riscv) /* Linux's system calls, which qemu-user serves. */
static long system_call(long number, long file, const void *data, long size) {
    register long n __asm__("a7") = number, a __asm__("a0") = file, c __asm__("a2") = size;
    register const void *b __asm__("a1") = data;
    __asm__ volatile("ecall" : "+r"(a) : "r"(n), "r"(b), "r"(c) : "memory");
    return a;
}
#define read(...) system_call(63, __VA_ARGS__)
#define write(...) system_call(64, __VA_ARGS__)
#define _exit(status) system_call(93, status, 0, 0)

int main(void);
void _start(void) { _exit(main()); }

#else /* A bare Cortex-M, which asks qemu by semihosting. */
enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x20, APPLICATION_EXIT = 0x20026 };
static long streams[2];

static long semihost(long operation, long first, long second, long third) {
    long arguments[] = {first, second, third};
    register long a __asm__("r0") = operation;
    register long *b __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(a) : "r"(b) : "memory");
    return a;
}
#define read(file, data, size) ((size) - semihost(READ, streams[file], (long)(data), size))
#define write(file, data, size) ((size) - semihost(WRITE, streams[file], (long)(data), size))
#define _exit(status) semihost(EXIT, APPLICATION_EXIT, status, 0)

int main(void);
void _start(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xe000ed88 = 15 << 20; /* Turn the floating-point unit on. */
    __asm__ volatile("isb" ::: "memory");
#endif
    for (int file = 0; file < 2; file++) streams[file] = semihost(OPEN, (long)":tt", 4 * file, 3);
    _exit(main());
}
static void trap(void) { _exit(99); }
__attribute__((section(".vectors"), used)) static void *const vectors[] = {(void *)0x20400000, _start, trap, trap};
#endif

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
