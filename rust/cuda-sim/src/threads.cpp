// Runs a kernel: a block's threads are fibers, and each of their memory accesses is checked.
//
// g++ puts a call before every access, meant for its thread sanitizer. Those calls come here instead.

#include <dlfcn.h>

#include "sim.h"

#pragma GCC push_options
#pragma GCC optimize("O2")

// Saves the registers that a call must keep, and goes on where `to` left off.
extern "C" void switch_fiber(void** from, void* to);
asm(R"(
    .pushsection .text
    .hidden switch_fiber
    .globl switch_fiber
switch_fiber:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace {

constexpr size_t STACK_BYTES = 256 << 10, SAVED_REGISTERS = 6, SHADOW_PLANE = 1 << 22;
// As in the prelude.
enum Collective { SYNC, SHUFFLE, BALLOT, MATCH };
enum Shuffle { INDEX, UP, DOWN, XOR };

struct Fiber {
    void* stack_pointer;
    Dim3 index;
    // The warp function that it waits in.
    u32 mask;
    int kind, source;
    u64 value, result;
    // When it last left `__syncwarp`, and any warp function.
    u64 synced_at, met_at;
};

// Sets of lanes.
struct Warp {
    u32 ready, waiting, gone;
};

// The last write to a place in shared memory, and a read since: each a time, then a thread in the low bits.
struct Shadow {
    u64 write, read;
};

const Launch* running;
// The kernel reads its parameters in aligned loads.
alignas(64) char parameters[MAX_PARAMETER_BYTES];
Dim3 thread_index, block_index, block_size, grid_size;
Fiber fibers[MAX_THREADS];
Warp warps[MAX_THREADS / 32];
u32 thread, thread_count;
char* stacks;
uintptr_t own_stack, shared_start;
size_t shared_bytes, static_shared_span;
const u8* is_shared_variable;
Shadow* shadows;
void* host_stack_pointer;
Refusal* kernel_fault;
// Time counts barriers and warp functions, in steps that leave room for a thread's number.
u64 now = MAX_THREADS, block_synced_at;
struct {
    int line;
    u32 arrived, count, result;
} barrier;

[[noreturn, gnu::cold]] void fail(int status, const std::string& what) {
    kernel_fault = new Refusal{
        status, format("%s, block (%u, %u, %u), thread (%u, %u, %u): %s", running->function->entry->name, block_index.x,
                       block_index.y, block_index.z, thread_index.x, thread_index.y, thread_index.z, what.c_str())};
    void* abandoned;
    switch_fiber(&abandoned, host_stack_pointer);
    __builtin_unreachable();
}

// Memory accesses.

enum Access { READ, WRITE, ATOMIC };
const char* const ACCESS_NAMES[] = {"a read", "a write", "an atomic update"};

// Whether nothing orders that access before this thread's, given when this thread last met its warp.
inline bool unordered(u64 access, u64 met_warp_at) {
    u32 other = access % MAX_THREADS;
    return access >= block_synced_at && other != thread && (other / 32 != thread / 32 || access >= met_warp_at);
}

[[noreturn, gnu::cold]] void fail_race(Access access, const char* done, u64 other) {
    fail(LAUNCH_FAILED, format("missing barrier: %s of shared memory that thread %u %s", ACCESS_NAMES[access],
                               u32(other % MAX_THREADS), done));
}

[[gnu::noinline]] void check_shared(size_t offset, size_t bytes, Access access) {
    size_t last = offset + bytes - 1;
    if (last >= shared_bytes ||
        (offset < static_shared_span &&
         !(is_shared_variable[offset] && last < static_shared_span && is_shared_variable[last])))
        fail(ILLEGAL_ADDRESS, format("%s of %zu bytes outside the shared variables", ACCESS_NAMES[access], bytes));
    const Fiber& fiber = fibers[thread];
    for (; offset <= last; offset += 4) {
        Shadow& shadow = shadows[offset % 4 * SHADOW_PLANE + offset / 4];
        // Several threads may write one place, as they do to raise a flag. Only `__syncwarp` makes a write visible to
        // the warp.
        if (access != WRITE && unordered(shadow.write, fiber.synced_at)) fail_race(access, "wrote", shadow.write);
        bool read_by_another = unordered(shadow.read, fiber.met_at);
        if (access != READ && read_by_another) fail_race(access, "read", shadow.read);
        if (access == WRITE) shadow.write = now + thread;
        if (access == READ && !read_by_another) shadow.read = now + thread;
    }
}

[[gnu::noinline]] void check_elsewhere(uintptr_t address, size_t bytes, Access access) {
    const Module& module = *running->function->module;
    if (access == READ && address >= uintptr_t(module.mapping) && address + bytes <= shared_start) return;
    if (address - shared_start < module.mapping_bytes - (module.shared - module.mapping))
        fail(ILLEGAL_ADDRESS, format("%s of %zu bytes past the end of shared memory", ACCESS_NAMES[access], bytes));
    std::string problem = open_range(module.device, address, bytes);
    if (!problem.empty())
        fail(ILLEGAL_ADDRESS,
             format("%s of %zu bytes at %#zx: %s", ACCESS_NAMES[access], bytes, address, problem.c_str()));
}

[[gnu::always_inline]] inline void check(uintptr_t address, size_t bytes, Access access) {
    if (address - own_stack < STACK_BYTES) return;
    if (address - arena < ARENA_BYTES && address % PAGE + bytes <= open_bytes[(address - arena) / PAGE]) return;
    if (address - shared_start < shared_bytes) return check_shared(address - shared_start, bytes, access);
    if (access == READ && address - uintptr_t(parameters) < sizeof parameters) return;
    check_elsewhere(address, bytes, access);
}

template <Access access, size_t bytes>
void check_sized(uintptr_t address) {
    check(address, bytes, access);
}
template <Access access>
void check_range(uintptr_t address, size_t bytes) {
    if (bytes) check(address, bytes, access);
}

void check_atomic(uintptr_t address, size_t bytes) {
    if (address % bytes) fail(MISALIGNED_ADDRESS, format("a misaligned atomic update at %#zx", address));
    if (address - own_stack < STACK_BYTES) fail(ILLEGAL_ADDRESS, "an atomic update of a local variable");
    check(address, bytes, ATOMIC);
}

void* checked_copy(void* to, const void* from, size_t bytes) {
    check_range<READ>(uintptr_t(from), bytes);
    check_range<WRITE>(uintptr_t(to), bytes);
    return memmove(to, from, bytes);
}

void* checked_fill(void* to, int value, size_t bytes) {
    check_range<WRITE>(uintptr_t(to), bytes);
    return memset(to, value, bytes);
}

// The start of what g++ passes to its handlers of undefined behaviour.
struct SourceLine {
    const char* file;
    u32 line;
};
void misaligned(const SourceLine* at, uintptr_t address) {
    fail(MISALIGNED_ADDRESS, format("%s:%u: a misaligned access at %#zx", at->file, at->line, address));
}
void bad_division(const SourceLine* at) {
    fail(LAUNCH_FAILED, format("%s:%u: an integer division by zero", at->file, at->line));
}
void trap() { fail(LAUNCH_FAILED, "a trap"); }
void* dynamic_shared() { return (char*)shared_start + static_shared_span; }

// Scheduling. A warp runs as far as it can before the next one starts.

void release_barrier() {
    if (barrier.arrived != thread_count)
        fail(LAUNCH_FAILED, format("divergent barrier: only %u of %u threads reach the one on line %d", barrier.arrived,
                                   thread_count, barrier.line));
    barrier = {0, 0, 0, barrier.count};
    block_synced_at = now += MAX_THREADS;
    for (u32 warp = 0; warp * 32 < thread_count; warp++) warps[warp].ready = ~warps[warp].gone;
}

// Goes on with the next thread that can run, or with the host when the block is done.
inline void switch_from(void** from) {
    u32 warp = thread / 32;
    while (!warps[warp].ready) {
        if (warps[warp].waiting)
            fail(LAUNCH_FAILED, format("divergent warp: lanes %#x of warp %u wait for lanes that never come",
                                       warps[warp].waiting, warp));
        if (++warp * 32 < thread_count) continue;
        if (!barrier.arrived) return switch_fiber(from, host_stack_pointer);
        release_barrier();
        warp = 0;
    }
    thread = warp * 32 + __builtin_ctz(warps[warp].ready);
    warps[warp].ready &= warps[warp].ready - 1;
    thread_index = fibers[thread].index;
    own_stack = uintptr_t(stacks) + thread * STACK_BYTES;
    if (from != &fibers[thread].stack_pointer) switch_fiber(from, fibers[thread].stack_pointer);
}

int wait_at_barrier(int predicate, int line) {
    if (barrier.arrived++ && barrier.line != line)
        fail(LAUNCH_FAILED, format("divergent barrier: threads wait on line %d and on line %d", barrier.line, line));
    barrier.line = line;
    barrier.count += predicate;
    switch_from(&fibers[thread].stack_pointer);
    return barrier.result;
}

int source_lane(int lane, int description) {
    int operand = description & 31, width = description >> 8 & 255, first = lane & -width;
    if (width == 0 || width > 32 || width & (width - 1)) fail(LAUNCH_FAILED, format("a shuffle of width %d", width));
    switch (description >> 16) {
        case INDEX: return first + (operand & (width - 1));
        case UP: return lane - operand >= first ? lane - operand : lane;
        case DOWN: return lane + operand < first + width ? lane + operand : lane;
        default: return (lane ^ operand) < first + width ? lane ^ operand : lane;
    }
}

#define FOR_LANES(lane, set)                                                                      \
    for (u32 rest_##lane = (set), lane; rest_##lane && (lane = __builtin_ctz(rest_##lane), true); \
         rest_##lane &= rest_##lane - 1)

// Ends the warp function that `caller` waits in, if every living lane of its mask has come.
void complete_collective(Warp& warp, const Fiber& caller) {
    Fiber* lanes = fibers + thread / 32 * 32;
    u32 members = caller.mask & ~warp.gone, ballot = 0;
    if (members & ~warp.waiting) return;
    FOR_LANES (lane, members) {
        if (lanes[lane].mask != caller.mask || lanes[lane].kind != caller.kind) return;
        ballot |= u32(lanes[lane].value & 1) << lane;
    }
    now += MAX_THREADS;
    FOR_LANES (lane, members) {
        Fiber& fiber = lanes[lane];
        fiber.met_at = now;
        switch (caller.kind) {
            case SYNC: fiber.synced_at = now; break;
            case SHUFFLE: fiber.result = members >> fiber.source & 1 ? lanes[fiber.source].value : ~u64(0); break;
            case BALLOT: fiber.result = ballot; break;
            default:
                fiber.result = 0;
                FOR_LANES (other, members) fiber.result |= u64(lanes[other].value == fiber.value) << other;
        }
    }
    warp.waiting &= ~members;
    warp.ready |= members;
}

u64 join_collective(int kind, u32 mask, u64 value, int description) {
    Fiber& fiber = fibers[thread];
    Warp& warp = warps[thread / 32];
    u32 lane = thread % 32;
    if (!(mask >> lane & 1))
        fail(LAUNCH_FAILED, format("a warp function's mask %#x leaves out the lane that calls it", mask));
    fiber.mask = mask, fiber.kind = kind, fiber.value = value;
    if (kind == SHUFFLE) fiber.source = source_lane(lane, description);
    warp.waiting |= 1u << lane;
    if (!(mask & ~warp.gone & ~warp.waiting)) complete_collective(warp, fiber);
    switch_from(&fiber.stack_pointer);
    return fiber.result;
}

void run_one_thread() {
    running->function->entry->enter(parameters);
    Warp& warp = warps[thread / 32];
    warp.gone |= 1u << thread % 32;
    FOR_LANES (lane, warp.waiting)
        if (warp.waiting >> lane & 1) complete_collective(warp, fibers[thread / 32 * 32 + lane]);
    switch_from(&fibers[thread].stack_pointer);
}

// Without barriers, one stack serves every thread in turn.
void run_all_threads() {
    auto enter_kernel = running->function->entry->enter;
    own_stack = uintptr_t(stacks);
    for (thread = 0; thread < thread_count; thread++) {
        thread_index = fibers[thread].index;
        enter_kernel(parameters);
    }
    switch_fiber(&fibers[0].stack_pointer, host_stack_pointer);
}

void start_fiber(u32 index, void (*body)()) {
    // Staggered, so that the stacks do not compete for the same cache sets.
    void** top = (void**)(stacks + (index + 1) * STACK_BYTES - index % 32 * 320);
    top[-2] = (void*)body;
    fibers[index].stack_pointer = top - 2 - SAVED_REGISTERS;
}

void run_block(const Module& module) {
    if (module.static_shared_bytes || running->dynamic_shared) memset(module.shared, POISON, shared_bytes);
    block_synced_at = now += MAX_THREADS;
    if (!module.has_barriers) {
        start_fiber(0, run_all_threads);
        return switch_fiber(&host_stack_pointer, fibers[0].stack_pointer);
    }
    for (u32 index = 0; index < thread_count; index++) start_fiber(index, run_one_thread);
    for (u32 first = 0; first < thread_count; first += 32) {
        u32 lanes = thread_count - first >= 32 ? ~0u : (1u << (thread_count - first)) - 1;
        warps[first / 32] = {lanes, 0, ~lanes};
    }
    barrier = {};
    thread = 0;
    switch_from(&host_stack_pointer);
}

}  // namespace

#pragma GCC pop_options

void run_kernel(const Launch& launch) {
    if (!stacks) {
        stacks = (char*)reserve(MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE);
        for (size_t index = 0; index < MAX_THREADS; index++) mprotect(stacks + index * STACK_BYTES, PAGE, PROT_NONE);
        shadows = (Shadow*)reserve(4 * SHADOW_PLANE * sizeof(Shadow), PROT_READ | PROT_WRITE);
    }
    const Module& module = *launch.function->module;
    running = &launch;
    std::copy(launch.parameters.begin(), launch.parameters.end(), parameters);
    grid_size = launch.grid, block_size = launch.block;
    shared_start = uintptr_t(module.shared);
    is_shared_variable = module.is_shared_variable.data();
    static_shared_span = module.is_shared_variable.size();
    shared_bytes = static_shared_span + launch.dynamic_shared;
    thread_count = 0;
    for (u32 z = 0; z < block_size.z; z++)
        for (u32 y = 0; y < block_size.y; y++)
            for (u32 x = 0; x < block_size.x; x++) fibers[thread_count++].index = {x, y, z};
    // Backwards, because a kernel that wrongly relies on an order of blocks relies on the other one.
    for (u32 z = grid_size.z; z--;)
        for (u32 y = grid_size.y; y--;)
            for (u32 x = grid_size.x; x--;) {
                block_index = {x, y, z};
                run_block(module);
                if (kernel_fault) throw *std::unique_ptr<Refusal>(std::exchange(kernel_fault, nullptr));
            }
}

void* runtime_symbol(const std::string& name) {
#define SIZED(bytes) \
    {"__tsan_read" #bytes, (void*)check_sized<READ, bytes>}, { "__tsan_write" #bytes, (void*)check_sized<WRITE, bytes> }
    static const std::pair<const char*, void*> SYMBOLS[] = {
        SIZED(1),
        SIZED(2),
        SIZED(4),
        SIZED(8),
        SIZED(16),
        {"__tsan_read_range", (void*)check_range<READ>},
        {"__tsan_write_range", (void*)check_range<WRITE>},
        {"__tsan_init", (void*)trap},  // Named by a constructor that never runs.
        {"__ubsan_handle_type_mismatch_v1_abort", (void*)misaligned},
        {"__ubsan_handle_divrem_overflow_abort", (void*)bad_division},
        {"__trap", (void*)trap},
        {"threadIdx", &thread_index},
        {"blockIdx", &block_index},
        {"blockDim", &block_size},
        {"gridDim", &grid_size},
        {"sim_barrier", (void*)wait_at_barrier},
        {"sim_collective", (void*)join_collective},
        {"sim_atomic", (void*)check_atomic},
        {"sim_dynamic_shared", (void*)dynamic_shared},
        {"memcpy", (void*)checked_copy},
        {"memmove", (void*)checked_copy},
        {"memset", (void*)checked_fill},
    };
#undef SIZED
    for (auto [known, address] : SYMBOLS)
        if (name == known) return address;
    if (void* address = maths_symbol(name)) return address;
    static void* maths_library = dlopen("libm.so.6", RTLD_NOW);
    static void* compiler_library = dlopen("libgcc_s.so.1", RTLD_NOW);
    void* address = dlsym(maths_library, name.c_str());
    return address ? address : dlsym(compiler_library, name.c_str());
}
