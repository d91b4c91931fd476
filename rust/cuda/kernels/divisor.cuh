#pragma once
#include "common.cuh"

// Division by a number that the host knows, as a product and a shift. The dividend is below 2^63.
struct Divisor {
    u64 size, multiplier, shift;

    DEVICE u64 quotient(u64 n) const { return (__umul64hi(n, multiplier) + n) >> (u32)shift; }
};
