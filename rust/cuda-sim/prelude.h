// What NVRTC gives every program, for g++. It includes nothing, because it is parsed once for each kernel.

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __global__
#define __device__
#define __host__
#define __constant__ const
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// The loader takes every variable without an initialiser for shared memory.
#define __shared__ static
// The bound becomes padding before the function, which the loader measures.
#define __launch_bounds__(threads, ...) __attribute__((patchable_function_entry((threads), (threads))))
#define __builtin_assume(condition) ((condition) ? (void)0 : __trap())

typedef unsigned long size_t;
typedef long ptrdiff_t;
struct uint3 {
    unsigned x, y, z;
};
typedef uint3 dim3;
constexpr int warpSize = 32;

#define SIM_VECTORS(name, T)                                                     \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                           \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                   \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(float, float)
SIM_VECTORS(double, double)
SIM_VECTORS(int, int)
SIM_VECTORS(uint, unsigned)

extern "C" {
// Constant for as long as one thread can tell.
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
void* sim_dynamic_shared();
int sim_barrier(int predicate, int line);
unsigned long long sim_collective(int kind, unsigned mask, unsigned long long value, int source);
void sim_atomic(const void* address, size_t bytes);
[[noreturn]] void __trap();
int printf(const char*, ...);
void* memcpy(void*, const void*, size_t);
void* memset(void*, int, size_t);
}

#define SIM_UNCHECKED __attribute__((no_sanitize("thread", "undefined")))

namespace sim {
enum Collective { SYNC, SHUFFLE, BALLOT, MATCH };

template <class T> struct Same { typedef T Type; };

// Only the types that CUDA's own warp functions take.
#define SIM_WORD(T, Bits)                                                                   \
    __forceinline__ unsigned long long word(T x) { return __builtin_bit_cast(Bits, x); }    \
    __forceinline__ T unword(unsigned long long x, T) { return __builtin_bit_cast(T, (Bits)x); }
SIM_WORD(int, unsigned)
SIM_WORD(unsigned, unsigned)
SIM_WORD(float, unsigned)
SIM_WORD(long, unsigned long)
SIM_WORD(unsigned long, unsigned long)
SIM_WORD(long long, unsigned long)
SIM_WORD(unsigned long long, unsigned long)
SIM_WORD(double, unsigned long)

enum Shuffle { INDEX, UP, DOWN, XOR };
template <class T> __forceinline__ auto shuffle(Shuffle how, unsigned mask, T x, unsigned operand, int width) {
    return unword(sim_collective(SHUFFLE, mask, word(x), how << 16 | (width & 255) << 8 | (operand & 31)), x);
}

// What the loader reads of each kernel. `Entry` in src/sim.h mirrors it.
struct Entry {
    void (*enter)(const char* parameters);
    const void* kernel;
    const char* name;
    size_t count;
    const size_t* sizes;
    const size_t* offsets;
};

template <size_t... I> struct Indices {};
template <auto Kernel, class = decltype(Kernel)> struct Launcher;
template <auto Kernel, class... A> struct Launcher<Kernel, void (*)(A...)> {
    static constexpr size_t COUNT = sizeof...(A);
    struct Layout {
        size_t sizes[COUNT + 1] = {sizeof(A)..., 0}, offsets[COUNT + 1] = {alignof(A)..., 1};
        constexpr Layout() {
            for (size_t i = 0, end = 0; i <= COUNT; i++) {
                offsets[i] = (end + offsets[i] - 1) / offsets[i] * offsets[i];
                end = offsets[i] + sizes[i];
            }
        }
    };
    static constexpr Layout LAYOUT{};
    template <size_t... I> SIM_UNCHECKED static void call(const char* parameters, Indices<I...>) {
        Kernel(*(const A*)(parameters + LAYOUT.offsets[I])...);
    }
    SIM_UNCHECKED static void enter(const char* parameters) { call(parameters, Indices<__integer_pack(COUNT)...>()); }
};
}  // namespace sim

#define SIM_ENTRY(symbol, ...)                                                                       \
    typedef sim::Launcher<(__VA_ARGS__)> symbol##_launcher;                                          \
    extern "C" const sim::Entry symbol = {symbol##_launcher::enter,        (const void*)(__VA_ARGS__), \
                                          #__VA_ARGS__,                    symbol##_launcher::COUNT, \
                                          symbol##_launcher::LAYOUT.sizes, symbol##_launcher::LAYOUT.offsets};

// Barriers and warp functions.

__forceinline__ void __syncthreads(int line = __builtin_LINE()) { sim_barrier(0, line); }
__forceinline__ int __syncthreads_count(int p, int line = __builtin_LINE()) { return sim_barrier(p != 0, line); }
__forceinline__ int __syncthreads_or(int p, int line = __builtin_LINE()) { return sim_barrier(p != 0, line) != 0; }
__forceinline__ int __syncthreads_and(int p, int line = __builtin_LINE()) { return sim_barrier(p == 0, line) == 0; }
__forceinline__ void __syncwarp(unsigned mask = ~0u) { sim_collective(sim::SYNC, mask, 0, 0); }
__forceinline__ void __threadfence() { asm volatile("" ::: "memory"); }
__forceinline__ void __threadfence_block() { __threadfence(); }
__forceinline__ void __threadfence_system() { __threadfence(); }

#define SIM_SHUFFLE(name, how)                                                                   \
    template <class T> __forceinline__ auto name(unsigned mask, T x, unsigned operand, int width = 32) { \
        return sim::shuffle(sim::how, mask, x, operand, width);                                  \
    }
SIM_SHUFFLE(__shfl_sync, INDEX)
SIM_SHUFFLE(__shfl_up_sync, UP)
SIM_SHUFFLE(__shfl_down_sync, DOWN)
SIM_SHUFFLE(__shfl_xor_sync, XOR)
__forceinline__ unsigned __ballot_sync(unsigned mask, int p) { return sim_collective(sim::BALLOT, mask, p != 0, 0); }
__forceinline__ int __any_sync(unsigned mask, int p) { return __ballot_sync(mask, p) != 0; }
__forceinline__ int __all_sync(unsigned mask, int p) { return __ballot_sync(mask, !p) == 0; }
template <class T> __forceinline__ unsigned __match_any_sync(unsigned mask, T x) {
    return sim_collective(sim::MATCH, mask, sim::word(x), 0);
}

// Atomics. There are none for floats, whose sums would depend on the order of arrival.

namespace sim {
template <class T> constexpr bool ATOMIC = false;
template <> inline constexpr bool ATOMIC<int> = true;
template <> inline constexpr bool ATOMIC<unsigned> = true;
template <> inline constexpr bool ATOMIC<unsigned long long> = true;
}  // namespace sim
#define SIM_ATOMIC(name, allowed, update, ...)                                                   \
    template <class T> SIM_UNCHECKED T name(T* address, ##__VA_ARGS__, typename sim::Same<T>::Type x) { \
        static_assert(allowed, #name " does not take this type");                                \
        sim_atomic(address, sizeof(T));                                                          \
        T old = *address;                                                                        \
        *address = update;                                                                       \
        return old;                                                                              \
    }
SIM_ATOMIC(atomicAdd, sim::ATOMIC<T>, old + x)
SIM_ATOMIC(atomicSub, sim::ATOMIC<T> && sizeof(T) == 4, old - x)
SIM_ATOMIC(atomicExch, sim::ATOMIC<T>, x)
SIM_ATOMIC(atomicInc, __is_same(T, unsigned), old >= x ? 0 : old + 1)
SIM_ATOMIC(atomicMin, sim::ATOMIC<T> || __is_same(T, long long), x < old ? x : old)
SIM_ATOMIC(atomicMax, sim::ATOMIC<T> || __is_same(T, long long), x > old ? x : old)
SIM_ATOMIC(atomicAnd, sim::ATOMIC<T> || __is_same(T, long long), old & x)
SIM_ATOMIC(atomicOr, sim::ATOMIC<T> || __is_same(T, long long), old | x)
SIM_ATOMIC(atomicXor, sim::ATOMIC<T> || __is_same(T, long long), old ^ x)
SIM_ATOMIC(atomicCAS, sim::ATOMIC<T> || __is_same(T, unsigned short), old == expected ? x : old,
           typename sim::Same<T>::Type expected)

// Bits and integers.

template <class T> __forceinline__ T __ldg(const T* address) { return *address; }
template <class T> __forceinline__ T __ldcg(const T* address) { return *address; }
__forceinline__ int __popc(unsigned x) { return __builtin_popcount(x); }
__forceinline__ int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
__forceinline__ int __clz(int x) { return x ? __builtin_clz(x) : 32; }
__forceinline__ int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
__forceinline__ int __ffs(int x) { return __builtin_ffs(x); }
__forceinline__ int __ffsll(long long x) { return __builtin_ffsll(x); }
extern "C" unsigned __brev(unsigned);
__forceinline__ unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
__forceinline__ unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
#define SIM_BITS(name, From, To) __forceinline__ To name(From x) { return __builtin_bit_cast(To, x); }
SIM_BITS(__float_as_uint, float, unsigned)
SIM_BITS(__float_as_int, float, int)
SIM_BITS(__uint_as_float, unsigned, float)
SIM_BITS(__int_as_float, int, float)
SIM_BITS(__double_as_longlong, double, long long)
SIM_BITS(__longlong_as_double, long long, double)

#define SIM_ORDER(Result, A, B)                                                    \
    __forceinline__ Result min(A a, B b) { return (Result)a < (Result)b ? a : b; } \
    __forceinline__ Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define SIM_INTEGER(T)                              \
    SIM_ORDER(T, T, T)                              \
    SIM_ORDER(unsigned T, unsigned T, unsigned T)   \
    SIM_ORDER(unsigned T, T, unsigned T)            \
    SIM_ORDER(unsigned T, unsigned T, T)
SIM_INTEGER(int)
SIM_INTEGER(long)
SIM_INTEGER(long long)
extern "C" int abs(int);
extern "C" long long llabs(long long);
__forceinline__ long abs(long x) { return __builtin_labs(x); }
__forceinline__ long long abs(long long x) { return __builtin_llabs(x); }

// Mathematics: the C library's, and CUDA's additions from src/maths.cpp.

#define SIM_MATH1(name)                                    \
    extern "C" double name(double) noexcept;               \
    extern "C" float name##f(float) noexcept;              \
    __forceinline__ float name(float x) { return name##f(x); }
#define SIM_MATH2(name)                                    \
    extern "C" double name(double, double) noexcept;       \
    extern "C" float name##f(float, float) noexcept;       \
    __forceinline__ float name(float x, float y) { return name##f(x, y); }
SIM_MATH1(acos) SIM_MATH1(acosh) SIM_MATH1(asin) SIM_MATH1(asinh) SIM_MATH1(atan) SIM_MATH1(atanh) SIM_MATH1(cbrt)
SIM_MATH1(ceil) SIM_MATH1(cos) SIM_MATH1(cosh) SIM_MATH1(erf) SIM_MATH1(erfc) SIM_MATH1(exp) SIM_MATH1(exp2)
SIM_MATH1(exp10) SIM_MATH1(expm1) SIM_MATH1(fabs) SIM_MATH1(floor) SIM_MATH1(lgamma) SIM_MATH1(log) SIM_MATH1(log10)
SIM_MATH1(log1p) SIM_MATH1(log2) SIM_MATH1(logb) SIM_MATH1(nearbyint) SIM_MATH1(rint) SIM_MATH1(round) SIM_MATH1(sin)
SIM_MATH1(sinh) SIM_MATH1(sqrt) SIM_MATH1(tan) SIM_MATH1(tanh) SIM_MATH1(tgamma) SIM_MATH1(trunc) SIM_MATH1(rsqrt)
SIM_MATH1(erfinv) SIM_MATH1(erfcinv) SIM_MATH1(erfcx) SIM_MATH1(normcdf) SIM_MATH1(normcdfinv) SIM_MATH1(sinpi)
SIM_MATH1(cospi) SIM_MATH2(atan2) SIM_MATH2(copysign) SIM_MATH2(fdim) SIM_MATH2(fmax) SIM_MATH2(fmin) SIM_MATH2(fmod)
SIM_MATH2(hypot) SIM_MATH2(nextafter) SIM_MATH2(pow) SIM_MATH2(remainder)

#define SIM_REAL(T, f)                                                                             \
    extern "C" {                                                                                   \
    T fma##f(T, T, T) noexcept;                                                                    \
    T ldexp##f(T, int) noexcept;                                                                   \
    T scalbn##f(T, int) noexcept;                                                                  \
    T frexp##f(T, int*) noexcept;                                                                  \
    T modf##f(T, T*) noexcept;                                                                     \
    T nan##f(const char*) noexcept;                                                                \
    long long llrint##f(T) noexcept;                                                               \
    long long llround##f(T) noexcept;                                                              \
    void sincos##f(T, T*, T*) noexcept;                                                            \
    }                                                                                              \
    __forceinline__ void sincospi##f(T x, T* s, T* c) { *s = sinpi(x), *c = cospi(x); }            \
    __forceinline__ T abs(T x) { return fabs(x); }                                                 \
    __forceinline__ T min(T a, T b) { return fmin(a, b); }                                         \
    __forceinline__ T max(T a, T b) { return fmax(a, b); }                                         \
    __forceinline__ bool isnan(T x) { return x != x; }                                             \
    __forceinline__ bool isinf(T x) { return __builtin_isinf(x); }                                 \
    __forceinline__ bool isfinite(T x) { return __builtin_isfinite(x); }                           \
    __forceinline__ bool signbit(T x) { return __builtin_signbit(x); }
SIM_REAL(float, f)
SIM_REAL(double, )
__forceinline__ float fma(float a, float b, float c) { return fmaf(a, b, c); }
__forceinline__ float ldexp(float x, int n) { return ldexpf(x, n); }
__forceinline__ float frexp(float x, int* n) { return frexpf(x, n); }
__forceinline__ float modf(float x, float* whole) { return modff(x, whole); }
__forceinline__ void sincos(float x, float* s, float* c) { sincosf(x, s, c); }
__forceinline__ void sincospi(float x, float* s, float* c) { sincospif(x, s, c); }
__forceinline__ float __expf(float x) { return expf(x); }
__forceinline__ float __logf(float x) { return logf(x); }
__forceinline__ float __log2f(float x) { return log2f(x); }
__forceinline__ float __fdividef(float a, float b) { return a / (fabsf(b) > 0x1p126f ? b * __builtin_inff() : b); }
__forceinline__ float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
__forceinline__ float __frcp_rn(float x) { return 1 / x; }
__forceinline__ float __fsqrt_rn(float x) { return sqrtf(x); }
__forceinline__ float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
#define SIM_ROUNDED(name, op)                                                \
    __forceinline__ float __f##name##_rn(float a, float b) { return a op b; } \
    __forceinline__ double __d##name##_rn(double a, double b) { return a op b; }
SIM_ROUNDED(add, +)
SIM_ROUNDED(sub, -)
SIM_ROUNDED(mul, *)
SIM_ROUNDED(div, /)
