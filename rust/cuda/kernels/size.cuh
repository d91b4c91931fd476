// A size below 2^31 that is cheap to divide by. Its products have 32 bits, where those of `Divisor` have 64.
#pragma once
#include "common.cuh"

struct Size {
    u32 value, multiplier, shift;

    // The dividend is below 2^31.
    DEVICE u32 quotient(u32 n) const { return (__umulhi(n, multiplier) + n) >> shift; }
    DEVICE i64 wide_quotient(i64 n) const { return n >> 31 ? i64(u64(n) / value) : i64(quotient(u32(n))); }
};
