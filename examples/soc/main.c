/* Firmware for soc.sv. It runs one inference on the input in the mailbox, and leaves the results there. */
#include "net.h"
#include "rtl/npu_registers.h"

#define NPU ((volatile uint32_t *)0x80000000)

/* At the start of the RAM, where run.py fills in the input before the core starts. */
struct {
    volatile uint32_t done;
    int32_t status;
    uint32_t cycles, npu_cycles;
    _Alignas(16) char input[NET_INPUT0_BYTES];
    _Alignas(16) char output[NET_OUTPUT0_BYTES];
} mailbox __attribute__((section(".mailbox")));

static char workspace[NET_WORKSPACE_BYTES];

/* The core's cache writes through, so it needs no cleaning. Each address has one place in it, so reading
 * this array pushes a line out. For more than a few lines, it is quicker to empty the cache. */
enum { CACHE_BYTES = 4096, LINE_BYTES = 32, FEW_LINES = 8 };
static volatile char other_lines[CACHE_BYTES];

static void invalidate(void *context, void *start, size_t bytes) {
    if (bytes > FEW_LINES * LINE_BYTES) {
        __asm__ volatile(".word 0x500f" ::: "memory"); /* An instruction of VexRiscv's own. */
        return;
    }
    uintptr_t first = (uintptr_t)start - (uintptr_t)other_lines;
    for (size_t at = 0; at < bytes; at += LINE_BYTES) (void)other_lines[(first + at) % CACHE_BYTES];
}

static const byoc_device npu = {.registers = NPU, .invalidate = invalidate};

static uint32_t clock_cycles(void) {
    uint32_t cycles;
    __asm__ volatile("csrr %0, mcycle" : "=r"(cycles) :: "memory");
    return cycles;
}

int main(void) {
    uint32_t start = clock_cycles();
    mailbox.status = net_run((void *)mailbox.input, (void *)mailbox.output, workspace, &npu);
    mailbox.cycles = clock_cycles() - start;
    mailbox.npu_cycles = NPU[NPU_COUNTER_CYCLES / 4];
    __asm__ volatile("" ::: "memory");
    mailbox.done = 1;
    return 0;
}
