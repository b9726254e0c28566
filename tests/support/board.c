/* Runs an exported object, with hooks that reach the accelerator by way of board.py.
 * The registers are plain memory, which each hook exchanges with the simulation. */
#include "net.h"
#include "systems.h"

enum { READY, WAIT, CLEAN, INVALIDATE };
static _Alignas(64) char memory[MEMORY_BYTES];
static uint32_t registers[64];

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
