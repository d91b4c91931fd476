#pragma once
#include "common.cuh"

DEVICE u32 mix_bits(u32 bits) {
    bits = (bits ^ (bits >> 16)) * 0x7feb352du;
    bits = (bits ^ (bits >> 15)) * 0x846ca68bu;
    return bits ^ (bits >> 16);
}

// `MaskSpec::keeps`, bit for bit.
DEVICE bool keeps(u64 seed, u32 threshold, u64 position) {
    u32 low = mix_bits((u32)position + (u32)seed);
    return mix_bits(low ^ ((u32)(position >> 32) + (u32)(seed >> 32))) < threshold;
}
