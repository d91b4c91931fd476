// Bit masks. A thread has one byte of the mask, and so eight elements.
#include "mask_spec.cuh"
#include "numbers.cuh"
#include "walk.cuh"

// Stores `function(x, bit)` for the eight elements of a byte, or as many as there are.
template <class T, class Function> DEVICE int map_byte(T* y, const T* x, i64 n, i64 byte, Function function) {
    int count = (int)min(n - byte * 8, (i64)8);
    if (count <= 0) return 0;
    bool whole = count == 8 && is_aligned<8>(x) && is_aligned<8>(y);
    Bundle<T, 8> values = load_run<8>(x + byte * 8, 1, count, whole);
#pragma unroll
    for (int bit = 0; bit < 8; bit++) values.items[bit] = convert<T>(function(work(values.items[bit]), bit));
    store_run(y + byte * 8, 1, count, whole, values);
    return count;
}

template <class T> __global__ void rectify(T* y, u8* mask, const T* x, i64 n, i64 bytes, u64 slope_bits, int leaks) {
    using W = Work<T>;
    i64 byte = thread_index();
    if (byte >= bytes) return;
    W slope = from_bits<W>(slope_bits);
    u32 bits = 0;
    int count = map_byte(y, x, n, byte, [&](W value, int bit) {
        bool passes = leaks ? value > 0 : !(value <= 0);
        bits |= (u32)passes << bit;
        return passes ? value : leaks ? value * slope : W(0);
    });
    mask[byte] = bits & ((1u << count) - 1);
}

template <class T> __global__ void bound(T* y, u8* mask, const T* x, i64 n, i64 bytes, u64 low_bits, u64 high_bits) {
    using W = Work<T>;
    i64 byte = thread_index();
    if (byte >= bytes) return;
    W low = from_bits<W>(low_bits), high = from_bits<W>(high_bits);
    u32 bits = 0;
    int count = map_byte(y, x, n, byte, [&](W value, int bit) {
        bits |= (u32)(low < value && value < high) << bit;
        W raised = low > value ? low : value;
        return high < raised ? high : raised;
    });
    mask[byte] = bits & ((1u << count) - 1);
}

template <class T> __global__ void apply_mask(T* y, const T* x, const u8* mask, i64 n, u64 set, u64 clear, int scales_all) {
    using W = Work<T>;
    i64 byte = thread_index();
    if (byte * 8 >= n) return;
    u32 bits = mask[byte];
    map_byte(y, x, n, byte, [&](W value, int bit) {
        return bits >> bit & 1 ? value * from_bits<W>(set) : scales_all ? value * from_bits<W>(clear) : W(0);
    });
}

template <class Byte> __global__ void random_mask(Byte* mask, i64 bytes, u64 seed, u32 threshold) {
    i64 byte = thread_index();
    if (byte >= bytes) return;
    u32 bits = 0;
#pragma unroll
    for (int bit = 0; bit < 8; bit++) bits |= (u32)keeps(seed, threshold, (u64)byte << 3 | bit) << bit;
    mask[byte] = bits;
}
