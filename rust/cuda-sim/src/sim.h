// What the parts of the simulator share. One lock guards all of it, and so one kernel runs at a time.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;

#define DRIVER_ERRORS(X)                                                                                  \
    X(INVALID_VALUE, 1, "invalid argument")                                                               \
    X(OUT_OF_MEMORY, 2, "out of memory")                                                                  \
    X(NOT_INITIALIZED, 3, "initialization error")                                                         \
    X(NO_DEVICE, 100, "no CUDA-capable device is detected")                                               \
    X(INVALID_DEVICE, 101, "invalid device ordinal")                                                      \
    X(INVALID_IMAGE, 200, "device kernel image is invalid")                                               \
    X(INVALID_CONTEXT, 201, "invalid device context")                                                     \
    X(NO_BINARY_FOR_GPU, 209, "no kernel image is available for execution on the device")                 \
    X(PEER_ACCESS_UNSUPPORTED, 217, "peer access is not supported between these two devices")             \
    X(INVALID_HANDLE, 400, "invalid resource handle")                                                     \
    X(NOT_FOUND, 500, "named symbol not found")                                                           \
    X(NOT_READY, 600, "device not ready")                                                                 \
    X(ILLEGAL_ADDRESS, 700, "an illegal memory access was encountered")                                   \
    X(LAUNCH_OUT_OF_RESOURCES, 701, "too many resources requested for launch")                            \
    X(PEER_ACCESS_ALREADY_ENABLED, 704, "peer access is already enabled")                                 \
    X(HOST_MEMORY_ALREADY_REGISTERED, 712, "part or all of the requested memory range is already mapped") \
    X(HOST_MEMORY_NOT_REGISTERED, 713, "pointer does not correspond to a registered memory region")       \
    X(MISALIGNED_ADDRESS, 716, "misaligned address")                                                      \
    X(LAUNCH_FAILED, 719, "unspecified launch failure")

enum DriverError {
#define X(name, code, text) name = code,
    DRIVER_ERRORS(X)
#undef X
};

// Thrown to end a call, or queued work, with a status. A reason, if there is one, goes to stderr.
struct Refusal {
    int status;
    std::string reason;
};

std::string format(const char* pattern, ...) __attribute__((format(printf, 1, 2)));
#define REQUIRE(condition, status, ...) \
    if (!(condition)) throw Refusal(status, format(__VA_ARGS__))

// A number from the environment.
long setting(const char* name, long otherwise);

#define COUNTERS(X)                                                                                                \
    X(synchronizations)                                                                                            \
    X(launches) X(products) X(allocations) X(bytes_to_host) X(bytes_to_device) X(pageable_uploads) X(compilations) \
    X(float32_terms) X(tf32_terms) X(half_terms)
struct Counters {
#define X(name) u64 name = 0;
    COUNTERS(X)
#undef X
};
inline Counters counters;

// Devices: driver.cpp.

struct Stream;

// A device and its primary context.
struct Device {
    // Its number in this process, and on the machine.
    int ordinal, physical;
    bool retained = false;
    size_t used = 0;
    u32 peers = 0;
    // A fault ends the context: every later call returns it.
    int fault = 0;
    std::shared_ptr<Stream> default_stream;
};

struct Hardware {
    int capability, multiprocessors;
    size_t memory, shared_limit;
    bool peer_access, launch_blocking, dry, loads_wait;
};
inline Hardware hardware;
constexpr size_t DEFAULT_SHARED_LIMIT = 48 << 10, MAX_PARAMETER_BYTES = 4096, MAX_THREADS = 1024;

inline std::mutex driver_lock;
// Whether a thread waits in a call that shuts out all others.
inline bool driver_is_held;
// The calling thread's context, which must be there and be sound.
Device& current_device();
Device& device_of(void* context);
void require_sound(const Device& device);

// A reference to a lambda, which costs less to compile than `std::function`.
struct Body {
    const void* lambda;
    void (*call)(const void*);
    template <class F>
    Body(const F& f) : lambda(&f), call([](const void* p) { (*static_cast<const F*>(p))(); }) {}
};
// Runs an entry point's body under the lock, and turns a refusal into its status.
int enter(const char* name, Body body);
#define DRIVER(...) return enter(__func__, [&] __VA_ARGS__)

// Streams: streams.cpp.

Stream& stream_of(void* handle);
Device& device_of(Stream& stream);
std::shared_ptr<Stream> new_stream(Device& device, bool blocking, int priority);
// Queues work, which runs when something waits for it. A refusal that it throws is a fault of the device.
// It does not start before `ready`, if given, is true.
void enqueue(Stream& stream, std::function<void()> work, std::function<bool()> ready = nullptr);
// Runs what is queued as soon as it can run, because another process is waiting for it.
void hurry(Stream& stream);
// Sleeps for a moment, without the lock.
void let_others_run();
void finish(Stream& stream);
void finish(Device& device);
void finish_everything();

// Memory: memory.cpp.

constexpr size_t PAGE = 4096, ARENA_BYTES = size_t(1) << 38;
constexpr u8 POISON = 0xff;
// All devices' memory lies in one arena, which nothing can read until it is opened.
inline uintptr_t arena;
// For each page, how many of its bytes are open.
inline u16* open_bytes;
void* reserve(size_t bytes, int protection);
void start_memory();
// Lets the running work use this range until it ends, or says why `device` may not. The null device is the copy engine.
std::string open_range(const Device* device, uintptr_t address, size_t bytes);
void close_memory();
// The device that holds this address, if any does.
Device* owner_of(uintptr_t address);

// Kernels: nvrtc.cpp compiles them, module.cpp loads them, and threads.cpp runs them.

struct ImageHeader {
    char magic[8];
    u64 bytes, checksum;
    int architecture, is_ptx;
};
constexpr char IMAGE_MAGIC[8] = "CUDASIM";
u64 checksum(const char* data, size_t bytes);

struct Entry {
    void (*enter)(const char* parameters);
    const void* kernel;
    const char* name;
    size_t count;
    const size_t* sizes;
    const size_t* offsets;
};

struct Module;
struct Function {
    Module* module;
    const Entry* entry;
    size_t max_threads = MAX_THREADS, max_dynamic_shared = 0;
};

struct Module {
    Device* device;
    char* mapping = nullptr;
    size_t mapping_bytes = 0;
    // The shared variables with gaps between them, then the dynamic shared memory.
    char* shared = nullptr;
    std::vector<u8> is_shared_variable;
    size_t static_shared_bytes = 0;
    bool has_barriers = false;
    std::map<std::string, Function> functions;
    ~Module() { munmap(mapping, mapping_bytes); }
};

struct Dim3 {
    u32 x, y, z;
};
struct Launch {
    const Function* function;
    Dim3 grid, block;
    size_t dynamic_shared;
    std::vector<char> parameters;
};
void run_kernel(const Launch& launch);
// What a kernel's undefined symbol stands for, or null.
void* runtime_symbol(const std::string& name);
void* maths_symbol(const std::string& name);

// Empty if it cannot be read.
std::string read_file(const std::string& path);
bool write_file(const std::string& path, const std::string& bytes);

// 16-bit floats, for cuBLAS and NCCL.

struct BFloat16 {
    u16 bits;
    BFloat16() = default;
    explicit BFloat16(float x) {
        u32 word = __builtin_bit_cast(u32, x);
        bits = x != x ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
    }
    operator float() const { return __builtin_bit_cast(float, u32(bits) << 16); }
};
