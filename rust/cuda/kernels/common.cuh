// What every kernel file shares. It needs no toolkit header, so NVRTC alone can compile it.
#pragma once

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

struct f16 { u16 bits; };
struct bf16 { u16 bits; };
// A bool in memory: any byte but zero is true.
struct b8 { u8 byte; };

#define DEVICE __device__ __forceinline__

constexpr int WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_float = same<T, float> || same<T, double> || same<T, f16> || same<T, bf16>;

// Wide<T> is the type that arithmetic on T is done in.
template <class T> struct Widened { typedef T Type; };
template <> struct Widened<f16> { typedef float Type; };
template <> struct Widened<bf16> { typedef float Type; };
template <> struct Widened<b8> { typedef bool Type; };
template <class T> using Wide = typename Widened<T>::Type;

template <class T> DEVICE T widen(T x) { return x; }
DEVICE bool widen(b8 x) { return x.byte != 0; }
DEVICE float widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }

template <class T> DEVICE T narrow(Wide<T> x) { return x; }
template <> DEVICE b8 narrow<b8>(bool x) { return {u8(x)}; }
// Rounds to nearest, ties to even. Only sm_80 and later have an instruction for it.
template <> DEVICE bf16 narrow<bf16>(float x) {
#if __CUDA_ARCH__ >= 800 && !defined(RUSHLIGHT_SIM)
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return {bits};
#else
    u32 bits = __float_as_uint(x);
    return {u16(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

#ifdef RUSHLIGHT_SIM
DEVICE float widen(f16 x) { return __builtin_bit_cast(_Float16, x.bits); }
template <> DEVICE f16 narrow<f16>(float x) { return {__builtin_bit_cast(u16, _Float16(x))}; }
template <class T> DEVICE T* dynamic_shared() { return (T*)sim_dynamic_shared(); }
#else
DEVICE float widen(f16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}
template <> DEVICE f16 narrow<f16>(float x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return {bits};
}
extern __shared__ __align__(16) u8 dynamic_shared_bytes[];
template <class T> DEVICE T* dynamic_shared() { return (T*)dynamic_shared_bytes; }
#endif

template <class T> DEVICE T infinity() { return T(__uint_as_float(0x7f800000u)); }
template <class T> DEVICE T not_a_number() { return T(__uint_as_float(0x7fc00000u)); }

// N neighbours, loaded or stored as one. The address must be a multiple of the pack's size.
template <class T, int N> struct alignas(sizeof(T) * N) Pack {
    T values[N];
    DEVICE T& operator[](int i) { return values[i]; }
    DEVICE const T& operator[](int i) const { return values[i]; }
};

// For a loop over a one-dimensional grid: `for (i64 i = thread_index(); i < n; i += thread_count())`.
DEVICE i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE i64 thread_count() { return i64(gridDim.x) * blockDim.x; }

// The value of the lane whose number differs by `mask`. T is any plain type. All 32 lanes must call it.
template <class T> DEVICE T shuffle_xor(T value, int mask) {
    constexpr int WORDS = (sizeof(T) + 3) / 4;
    union Words { T value; u32 words[WORDS]; };
    Words both = {value};
#pragma unroll
    for (int i = 0; i < WORDS; i++) both.words[i] = __shfl_xor_sync(ALL_LANES, both.words[i], mask);
    return both.value;
}

// Gives each run of LANES lanes the merge of its values. `merge` is commutative. All 32 lanes must call it.
template <int LANES = WARP, class T, class Merge> DEVICE T warp_reduce(T value, Merge merge) {
#pragma unroll
    for (int mask = LANES / 2; mask > 0; mask /= 2) value = merge(value, shuffle_xor(value, mask));
    return value;
}

// Gives every thread the merge of all, in a fixed order. The block is whole warps along x, and all must call it.
template <class T, class Merge> DEVICE T block_reduce(T value, Merge merge) {
    __shared__ T of_warp[WARP];
    value = warp_reduce(value, merge);
    if (blockDim.x == WARP) return value;
    // An earlier call may still be reading.
    __syncthreads();
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = of_warp[0];
    for (u32 warp = 1; warp < blockDim.x / WARP; warp++) value = merge(value, of_warp[warp]);
    return value;
}

template <class T> DEVICE T warp_sum(T value) { return warp_reduce(value, [](T a, T b) { return T(a + b); }); }
template <class T> DEVICE T block_sum(T value) { return block_reduce(value, [](T a, T b) { return T(a + b); }); }

// Bad data that a kernel met. `faults.rs` has the same layout, and a message for each kind.
enum Fault : u32 { BAD_INDEX = 1, BAD_TARGET = 2, DIVISION_BY_ZERO = 3, BAD_CHANCE = 4, BAD_RATE = 5, MASK_CHANGED = 6 };
struct Faults {
    u32 claimed, kind;
    i64 value, size, dim;
};

// Keeps the first fault for the host to raise at its next synchronisation. A trap would spoil the context.
DEVICE void report(Faults* faults, Fault kind, i64 value = 0, i64 size = 0, i64 dim = 0) {
    // The record is in host memory, where a million atomics in turn would take seconds.
    if (*(volatile u32*)&faults->claimed != 0 || atomicCAS(&faults->claimed, 0u, 1u) != 0) return;
    faults->value = value;
    faults->size = size;
    faults->dim = dim;
    __threadfence_system();
    faults->kind = kind;
}
