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

/* VexRiscv's cache writes through, so it needs no cleaning. This instruction of its own empties it. */
static void invalidate(void *context, void *start, size_t bytes) {
    __asm__ volatile(".word 0x500f" ::: "memory");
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
