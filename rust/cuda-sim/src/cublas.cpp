// cuBLAS and cuBLASLt: matrix products, with the argument checks that their manual lists.

#include "sim.h"

namespace cublas {

enum Status { SUCCESS, NO_HANDLE, BAD_VALUE = 7, ARCH_MISMATCH, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum Type { F32, F64, F16, BF16 = 14 };
enum Compute {
    COMPUTE_16F = 64,
    COMPUTE_32F = 68,
    COMPUTE_32F_PEDANTIC,
    COMPUTE_64F,
    COMPUTE_64F_PEDANTIC,
    COMPUTE_32F_FAST_TF32 = 77
};
constexpr int TF32_MATH = 3, DISALLOW_REDUCED_PRECISION = 16, VERSION = 130000;

struct Handle {
    Device* device;
    void* stream = nullptr;
    int math_mode = 0;
    uintptr_t workspace = 0;
    size_t workspace_bytes = 0;
};
auto& handles = *new std::map<void*, std::unique_ptr<Handle>>;

size_t size_of(int type) { return type == F64 ? 8 : type == F32 ? 4 : 2; }

// A batch of column-major matrices, as they are stored.
struct Matrices {
    uintptr_t address;
    int type;
    i64 rows, columns, leading, stride;
    uintptr_t at(i64 batch) const { return address + batch * stride * size_of(type); }
    size_t span() const { return rows && columns ? ((columns - 1) * leading + rows) * size_of(type) : 0; }
};

struct Product {
    Matrices a, b, c;
    bool transpose_a, transpose_b, tf32;
    i64 k, batches;
    double alpha, beta;
    // A number for each row of C, or 0.
    uintptr_t bias = 0;
    // Whether each address is that of a table, with the address of each matrix.
    bool listed = false;
};

#pragma GCC push_options
#pragma GCC optimize("O2,fp-contract=fast")

constexpr i64 TILE_COLUMNS = 6, VECTOR_BYTES = 32;

// Copies `count` lines of `depth` elements into panels of `width` lines, padded with zeros.
template <class T, class Stored>
void pack(T* out, const Stored* in, i64 count, i64 line_step, i64 depth, i64 depth_step, i64 width) {
    for (i64 first = 0; first < count; first += width)
        for (i64 p = 0; p < depth; p++)
            for (i64 i = first; i < first + width; i++) *out++ = i < count ? T(in[i * line_step + p * depth_step]) : 0;
}

template <class T, class In, class Out>
void multiply(const Product& product) {
    typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T))));
    constexpr i64 LANES = VECTOR_BYTES / sizeof(T), TILE_ROWS = 2 * LANES;
    const Matrices &a = product.a, &b = product.b, &c = product.c;
    i64 m = c.rows, n = c.columns, k = product.k;
    size_t left_size = (m + TILE_ROWS) * k, packed_size = left_size + (n + TILE_COLUMNS) * k;
    std::unique_ptr<T[]> packed(new T[packed_size]());
    T *left = packed.get(), *right = left + left_size, alpha = product.alpha, beta = product.beta;
    for (i64 batch = 0; batch < product.batches; batch++) {
        pack(left, (const In*)a.at(batch), m, product.transpose_a ? a.leading : 1, k,
             product.transpose_a ? 1 : a.leading, TILE_ROWS);
        pack(right, (const In*)b.at(batch), n, product.transpose_b ? 1 : b.leading, k,
             product.transpose_b ? b.leading : 1, TILE_COLUMNS);
        // TF32 keeps ten bits of each factor.
        if (product.tf32)
            for (size_t i = 0; i < packed_size; i++)
                if (__builtin_isfinite(left[i]))
                    left[i] = __builtin_bit_cast(float, (__builtin_bit_cast(u32, float(left[i])) + 0x1000) & ~0x1fffu);
        for (i64 row = 0; row < m; row += TILE_ROWS)
            for (i64 column = 0; column < n; column += TILE_COLUMNS) {
                Vector sums[TILE_COLUMNS][2] = {};
                const T *x = left + row * k, *y = right + column * k;
                for (i64 p = 0; p < k; p++, x += TILE_ROWS, y += TILE_COLUMNS)
#pragma GCC unroll 6
                    for (i64 j = 0; j < TILE_COLUMNS; j++) {
                        sums[j][0] += *(const Vector*)x * y[j];
                        sums[j][1] += *(const Vector*)(x + LANES) * y[j];
                    }
                T tile[TILE_COLUMNS][TILE_ROWS];
#pragma GCC unroll 6
                for (i64 j = 0; j < TILE_COLUMNS; j++)
                    *(Vector*)tile[j] = sums[j][0], *(Vector*)(tile[j] + LANES) = sums[j][1];
                for (i64 j = 0; j < TILE_COLUMNS && column + j < n; j++) {
                    Out* out = (Out*)c.at(batch) + (column + j) * c.leading + row;
                    for (i64 i = 0; i < TILE_ROWS && row + i < m; i++)
                        out[i] = Out(alpha * tile[j][i] + (beta == 0 ? 0 : beta * T(out[i])) +
                                     (product.bias ? T(((const Out*)product.bias)[row + i]) : 0));
                }
            }
    }
}

#pragma GCC pop_options

void open_for_product(const Device& device, const char* name, uintptr_t address, size_t bytes) {
    std::string problem = open_range(&device, address, bytes);
    REQUIRE(problem.empty(), ILLEGAL_ADDRESS, "cuBLAS: %s, %zu bytes at %#zx: %s", name, bytes, address,
            problem.c_str());
}

void run(const Product& product, const Handle& handle) {
    if (product.listed) {
        for (i64 batch = 0; batch < product.batches; batch++) {
            Product one = product;
            one.listed = false, one.batches = 1;
            for (Matrices* matrices : {&one.a, &one.b, &one.c}) {
                open_for_product(*handle.device, "a table", matrices->address + 8 * batch, 8);
                matrices->address = ((const uintptr_t*)matrices->address)[batch];
                // The library cannot see these addresses, so its manual makes the caller align them.
                size_t alignment = product.k % 8 == 0 ? 16 : product.k % 2 == 0 ? 4 : 1;
                REQUIRE(matrices->address % alignment == 0, MISALIGNED_ADDRESS, "cuBLAS: a listed matrix is misaligned");
            }
            run(one, handle);
        }
        return;
    }
    if (product.bias) open_for_product(*handle.device, "the bias", product.bias, product.c.rows * size_of(product.c.type));
    for (auto [name, matrices] : {std::pair{"A", &product.a}, {"B", &product.b}, {"C", &product.c}}) {
        REQUIRE(!matrices->span() || matrices->address % size_of(matrices->type) == 0, MISALIGNED_ADDRESS,
                "cuBLAS: %s is misaligned", name);
        for (i64 batch = 0; batch < product.batches; batch++)
            open_for_product(*handle.device, name, matrices->at(batch), matrices->span());
    }
    // A product may leave anything in its workspace.
    size_t scribbled = std::min(handle.workspace_bytes, PAGE);
    open_for_product(*handle.device, "the workspace", handle.workspace, scribbled);
    std::fill_n((u8*)handle.workspace, scribbled, POISON);
    bool wide = product.c.type == F32;
    switch (product.a.type) {
        case F64: return multiply<double, double, double>(product);
        case F32: return multiply<float, float, float>(product);
        case F16:
            return wide ? multiply<float, _Float16, float>(product) : multiply<float, _Float16, _Float16>(product);
        default: return wide ? multiply<float, BFloat16, float>(product) : multiply<float, BFloat16, BFloat16>(product);
    }
}

bool is_supported(int compute, int in, int out) {
    switch (compute) {
        case COMPUTE_16F: return in == F16 && out == F16;
        case COMPUTE_32F:
        case COMPUTE_32F_PEDANTIC: return (in == F32 || in == F16 || in == BF16) && (out == in || out == F32);
        case COMPUTE_32F_FAST_TF32: return in == F32 && out == F32;
        case COMPUTE_64F:
        case COMPUTE_64F_PEDANTIC: return in == F64 && out == F64;
    }
    return false;
}

double host_scalar(const void* address, int compute) {
    REQUIRE(address && !owner_of(uintptr_t(address)), BAD_VALUE, "alpha and beta must be on the host");
    if (compute == COMPUTE_16F) return *(const _Float16*)address;
    return compute == COMPUTE_64F || compute == COMPUTE_64F_PEDANTIC ? *(const double*)address : *(const float*)address;
}

// Whether two matrices of the batch share an element.
bool overlaps_itself(const Matrices& c, i64 batches) {
    for (i64 apart = 1; apart < batches; apart++) {
        i64 distance = apart * std::abs(c.stride), column = distance / c.leading, row = distance % c.leading;
        if (column >= c.columns) return false;
        if (row < c.rows || (column + 1 < c.columns && c.leading - row < c.rows)) return true;
    }
    return false;
}

Handle& handle_of(void* handle) {
    auto found = handles.find(handle);
    REQUIRE(found != handles.end(), NO_HANDLE, "no such handle");
    return *found->second;
}

// The driver's errors become cuBLAS's.
int translate(int status) {
    return status == NOT_INITIALIZED || status == INVALID_CONTEXT ? NO_HANDLE
           : status > NOT_SUPPORTED                               ? EXECUTION_FAILED
                                                                  : status;
}
#define BLAS(...) return translate(enter(__func__, [&] __VA_ARGS__))

EXPORT const char* cublasGetStatusString(int status) {
    switch (status) {
        case SUCCESS: return "success";
        case NO_HANDLE: return "the library was not initialized";
        case BAD_VALUE: return "an unsupported value or parameter was passed to the function";
        case ARCH_MISMATCH: return "the function requires an architectural feature absent from the device";
        case NOT_SUPPORTED: return "the requested functionality is not supported";
        default: return "the function failed to launch on the GPU";
    }
}

EXPORT int cublasCreate_v2(void** out) {
    BLAS({
        auto handle = std::make_unique<Handle>(&current_device());
        *out = handle.get();
        handles[*out] = std::move(handle);
    });
}
EXPORT int cublasDestroy_v2(void* handle) {
    BLAS({ finish(*handle_of(handle).device), handles.erase(handle); });
}
EXPORT int cublasGetVersion_v2(void*, int* version) { return *version = VERSION, SUCCESS; }
EXPORT int cublasGetProperty(int which, int* value) { return *value = which == 0 ? VERSION / 10000 : 0, SUCCESS; }
// As in cuBLAS, this forgets the workspace.
EXPORT int cublasSetStream_v2(void* handle, void* stream) {
    BLAS({ handle_of(handle).stream = stream, handle_of(handle).workspace_bytes = 0; });
}
EXPORT int cublasGetMathMode(void* handle, int* mode) {
    BLAS({ *mode = handle_of(handle).math_mode; });
}

EXPORT int cublasSetMathMode(void* handle, int mode) {
    BLAS({
        REQUIRE(unsigned(mode & ~DISALLOW_REDUCED_PRECISION) <= TF32_MATH, BAD_VALUE, "unknown mode %d", mode);
        handle_of(handle).math_mode = mode;
    });
}

EXPORT int cublasSetWorkspace_v2(void* handle, uintptr_t workspace, size_t bytes) {
    BLAS({
        REQUIRE(workspace % 256 == 0, BAD_VALUE, "the workspace must be aligned to 256 bytes");
        handle_of(handle).workspace = workspace, handle_of(handle).workspace_bytes = bytes;
    });
}

// Checks a product's arguments, and queues it.
void queue_product(const Handle& handle, int op_a, int op_b, i64 m, i64 n, i64 k, const void* alpha, Matrices a, Matrices b,
                   const void* beta, Matrices c, int batches, int compute, uintptr_t bias, bool listed) {
    Stream& stream = stream_of(handle.stream);
    REQUIRE(handle.device == &current_device() && handle.device == &device_of(stream), EXECUTION_FAILED,
            "the handle is of device %d, its stream of device %d, and device %d is current", handle.device->ordinal,
            device_of(stream).ordinal, current_device().ordinal);
    REQUIRE(unsigned(op_a) <= 2 && unsigned(op_b) <= 2, BAD_VALUE, "unknown operations %d and %d", op_a, op_b);
    REQUIRE(m >= 0 && n >= 0 && k >= 0 && batches >= 0, BAD_VALUE, "m = %ld, n = %ld, k = %ld, %d batches", m, n, k,
            batches);
    REQUIRE(a.type == b.type && is_supported(compute, a.type, c.type), NOT_SUPPORTED,
            "types %d, %d and %d with compute type %d", a.type, b.type, c.type, compute);
    if (hardware.capability < 80) {
        REQUIRE(a.type != BF16 || c.type == BF16, ARCH_MISMATCH, "a float32 result of bfloat16 factors needs sm_80");
        REQUIRE(compute != COMPUTE_32F_FAST_TF32, ARCH_MISMATCH, "TF32 needs sm_80");
    }
    bool allows_tf32 = compute == COMPUTE_32F_FAST_TF32 ||
                       (compute == COMPUTE_32F && (handle.math_mode & ~DISALLOW_REDUCED_PRECISION) == TF32_MATH);
    bool tf32 = allows_tf32 && a.type == F32 && hardware.capability >= 80;
    a.rows = op_a ? k : m, a.columns = op_a ? m : k, b.rows = op_b ? n : k, b.columns = op_b ? k : n;
    c.rows = m, c.columns = n;
    Product product{a,    b,     c, op_a != 0, op_b != 0, tf32, k, batches, host_scalar(alpha, compute),
                    host_scalar(beta, compute), bias, listed};
    for (auto [name, matrices] : {std::pair{"lda", &a}, {"ldb", &b}, {"ldc", &c}})
        REQUIRE(matrices->leading >= std::max<i64>(1, matrices->rows), BAD_VALUE, "%s is %ld, for %ld rows", name,
                matrices->leading, matrices->rows);
    if (m == 0 || n == 0 || batches == 0) return;
    REQUIRE(listed || !overlaps_itself(c, batches), BAD_VALUE, "the matrices of C overlap");
    REQUIRE(k == 0 || (c.address != a.address && c.address != b.address), BAD_VALUE, "C is also a factor");
    // With alpha 0 the factors are not read, so a NaN in them does not spread.
    if (product.alpha == 0) product.k = product.a.rows = product.b.rows = 0;
    counters.products++;
    if (a.type != F64)
        (tf32 ? counters.tf32_terms : a.type == F32 ? counters.float32_terms : counters.half_terms) += m * n * k * batches;
    enqueue(stream, [product, handle] { run(product, handle); });
}

void require_algorithm(int algorithm) {
    REQUIRE(algorithm >= -1 && (algorithm <= 23 || (algorithm >= 99 && algorithm <= 115)), BAD_VALUE,
            "unknown algorithm %d", algorithm);
}

EXPORT int cublasGemmStridedBatchedEx(void* blas, int op_a, int op_b, int m, int n, int k, const void* alpha,
                                      uintptr_t a, int a_type, int lda, i64 a_stride, uintptr_t b, int b_type, int ldb,
                                      i64 b_stride, const void* beta, uintptr_t c, int c_type, int ldc, i64 c_stride,
                                      int batches, int compute, int algorithm) {
    BLAS({
        require_algorithm(algorithm);
        queue_product(handle_of(blas), op_a, op_b, m, n, k, alpha, {a, a_type, 0, 0, lda, a_stride},
                      {b, b_type, 0, 0, ldb, b_stride}, beta, {c, c_type, 0, 0, ldc, c_stride}, batches, compute, 0,
                      false);
    });
}

EXPORT int cublasGemmBatchedEx(void* blas, int op_a, int op_b, int m, int n, int k, const void* alpha, uintptr_t a,
                               int a_type, int lda, uintptr_t b, int b_type, int ldb, const void* beta, uintptr_t c,
                               int c_type, int ldc, int batches, int compute, int algorithm) {
    BLAS({
        require_algorithm(algorithm);
        queue_product(handle_of(blas), op_a, op_b, m, n, k, alpha, {a, a_type, 0, 0, lda, 0}, {b, b_type, 0, 0, ldb, 0},
                      beta, {c, c_type, 0, 0, ldc, 0}, batches, compute, 0, true);
    });
}

EXPORT int cublasGemmEx(void* handle, int op_a, int op_b, int m, int n, int k, const void* alpha, uintptr_t a,
                        int a_type, int lda, uintptr_t b, int b_type, int ldb, const void* beta, uintptr_t c,
                        int c_type, int ldc, int compute, int algorithm) {
    return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c,
                                      c_type, ldc, 0, 1, compute, algorithm);
}

// cuBLASLt: one product, with or without a bias.

constexpr int EPILOGUE_PLAIN = 1, EPILOGUE_BIAS = 4;
// What the one method asks for, so that callers have to provide it.
constexpr size_t LT_WORKSPACE = 1024;

struct Description {
    int compute;
    u32 op_a = 0, op_b = 0, epilogue = EPILOGUE_PLAIN;
    uintptr_t bias = 0;
};
struct Preference {
    u64 workspace = 0;
    u32 reductions = 7, alignments[4] = {256, 256, 256, 256};
};
// `cublasLtMatmulHeuristicResult_t`. A method remembers the alignment that it was promised.
struct Method {
    u64 alignments[8];
    size_t workspace;
    int state;
    float waves;
    int reserved[4];
};

template <class T>
int assign(T& attribute, const void* value, size_t bytes) {
    return bytes == sizeof(T) ? memcpy(&attribute, value, bytes), SUCCESS : BAD_VALUE;
}

EXPORT const char* cublasLtGetStatusString(int status) { return cublasGetStatusString(status); }
EXPORT int cublasLtCreate(void** out) { return cublasCreate_v2(out); }

EXPORT int cublasLtMatmulDescCreate(Description** out, int compute, int scale_type) {
    return scale_type == F32 ? *out = new Description{compute}, SUCCESS : NOT_SUPPORTED;
}
EXPORT int cublasLtMatmulDescDestroy(Description* description) { return delete description, SUCCESS; }
EXPORT int cublasLtMatmulDescSetAttribute(Description* description, int which, const void* value, size_t bytes) {
    switch (which) {
        case 3: return assign(description->op_a, value, bytes);
        case 4: return assign(description->op_b, value, bytes);
        case 7: return assign(description->epilogue, value, bytes);
        case 8: return assign(description->bias, value, bytes);
    }
    return BAD_VALUE;
}

EXPORT int cublasLtMatrixLayoutCreate(Matrices** out, int type, i64 rows, i64 columns, i64 leading) {
    return *out = new Matrices{0, type, rows, columns, leading, 0}, SUCCESS;
}
EXPORT int cublasLtMatrixLayoutDestroy(Matrices* layout) { return delete layout, SUCCESS; }

EXPORT int cublasLtMatmulPreferenceCreate(Preference** out) { return *out = new Preference, SUCCESS; }
EXPORT int cublasLtMatmulPreferenceDestroy(Preference* preference) { return delete preference, SUCCESS; }
EXPORT int cublasLtMatmulPreferenceSetAttribute(Preference* preference, int which, const void* value, size_t bytes) {
    if (which == 1) return assign(preference->workspace, value, bytes);
    if (which == 3) return assign(preference->reductions, value, bytes);
    return which >= 5 && which <= 8 ? assign(preference->alignments[which - 5], value, bytes) : BAD_VALUE;
}

// The real library has no method for some shapes. Here those are the ones with an odd pitch.
EXPORT int cublasLtMatmulAlgoGetHeuristic(void* handle, Description*, Matrices* a, Matrices* b, Matrices* c, Matrices*,
                                          Preference* preference, int wanted, Method* method, int* count) {
    BLAS({
        handle_of(handle), *count = 0;
        REQUIRE(wanted > 0, BAD_VALUE, "no method is asked for");
        if ((a->leading | b->leading | c->leading) % 2) throw Refusal{NOT_SUPPORTED, ""};
        *method = {}, *count = 1;
        method->workspace = std::min(preference->workspace, LT_WORKSPACE);
        std::copy_n(preference->alignments, 4, method->alignments);
    });
}

EXPORT int cublasLtMatmul(void* light, Description* description, const void* alpha, uintptr_t a, Matrices* a_layout,
                          uintptr_t b, Matrices* b_layout, const void* beta, uintptr_t c, Matrices* c_layout,
                          uintptr_t d, Matrices* d_layout, const u64* alignments, uintptr_t workspace, size_t bytes,
                          void* stream) {
    BLAS({
        auto [compute, op_a, op_b, epilogue, bias] = *description;
        REQUIRE(c == d && c_layout == d_layout, BAD_VALUE, "a D apart from C is not simulated");
        REQUIRE(epilogue == EPILOGUE_PLAIN || (epilogue == EPILOGUE_BIAS && bias), BAD_VALUE, "epilogue %u", epilogue);
        REQUIRE(workspace % 256 == 0, BAD_VALUE, "the workspace must be aligned to 256 bytes");
        Matrices all[] = {*a_layout, *b_layout, *c_layout};
        all[0].address = a, all[1].address = b, all[2].address = c;
        for (int i = 0; i < 3; i++)
            REQUIRE(all[i].address % alignments[i] == 0, BAD_VALUE, "a matrix is less aligned than its method needs");
        i64 m = all[2].rows, n = all[2].columns, k = op_a ? all[0].rows : all[0].columns;
        REQUIRE((op_a ? all[0].columns : all[0].rows) == m && (op_b ? all[1].rows : all[1].columns) == n &&
                    (op_b ? all[1].columns : all[1].rows) == k,
                BAD_VALUE, "the layouts do not fit together");
        queue_product({handle_of(light).device, stream, 0, workspace, bytes}, op_a, op_b, m, n, k, alpha, all[0], all[1],
                      beta, all[2], 1, compute, epilogue == EPILOGUE_BIAS ? bias : 0, false);
    });
}

}  // namespace cublas
