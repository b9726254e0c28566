// Included ahead of Verilator's runtime, so that a design can neither end the process nor write
// to standard output. harness.cpp defines what is replaced here.
#pragma once

#include <cstdio>

// One of the FST writer's debugging checks aborts after a write has failed. model.cpp reports that failure.
#if __has_include("fstcpp/fstcpp_assertion.h")
#include "fstcpp/fstcpp_assertion.h"
#undef FST_DCHECK_EQ
#define FST_DCHECK_EQ(a, b)
#endif

#define VL_USER_FINISH
#define VL_USER_STOP
#define VL_USER_FATAL
#define VL_USER_WARN

int byoc_printf(const char* format, ...);
#define VL_PRINTF byoc_printf

#undef stdout
#define stdout stderr
