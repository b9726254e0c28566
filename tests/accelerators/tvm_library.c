/* A model of an adder behind the C interface of TVM's Verilator back end, with its quirks. */
#include <stdlib.h>

typedef struct {
  unsigned registers[4][LANES];
} Device;

/* Register 7. It is never cleared, and is about to wrap. */
static unsigned counter = 0xfffffffa;

void* VerilatorAlloc(void) { return calloc(1, sizeof(Device)); }
void VerilatorDealloc(void* device) { free(device); }
void VerilatorReset(Device* device, int cycles) { counter += cycles; }
int VerilatorRead(Device* device, int id, int lane) { return id == 7 ? counter : device->registers[id][lane]; }
void VerilatorWrite(Device* device, int id, int lane, int value) { device->registers[id][lane] = value; }

void VerilatorRun(Device* device, int cycles) {
  counter += cycles;
  for (int lane = 0; lane < LANES; lane++) {
    device->registers[3][lane] = device->registers[1][lane] + device->registers[2][lane];
  }
}

static void add_lanes(Device* device, int* a, int* b, int* sum, int count) {
  for (int lane = 0; lane < count; lane++) {
    VerilatorWrite(device, 1, lane, a[lane]);
    VerilatorWrite(device, 2, lane, b[lane]);
  }
  VerilatorRun(device, 1);
  for (int lane = 0; lane < count; lane++) sum[lane] = VerilatorRead(device, 3, lane);
}

void verilator_add(Device* device, int* a, int* b, int* sum, int rows, int columns) {
  for (int at = 0; at + LANES <= rows * columns; at += LANES) add_lanes(device, a + at, b + at, sum + at, LANES);
}

void verilator_bias_add(Device* device, int* data, int* bias, int* sum, int n, int c, int height, int width) {
  for (int pixel = 0; pixel < n * height * width; pixel++, data += c, sum += c) {
    for (int at = 0; at < c; at += LANES) {
      add_lanes(device, data + at, bias + at, sum + at, c - at < LANES ? c - at : LANES);
    }
  }
}
