// Device memory, pinned memory and copies.
//
// Device pages are unreadable except while queued work uses them, so host code that follows a device pointer crashes.
// Allocations lie between guard pages, and addresses are reused as late as possible, so a stale one stays a fault.

#include "sim.h"

namespace {

// Pages are opened, and poisoned the first time, in runs of this size.
constexpr size_t WINDOW = 32 * PAGE, GUARD = 16 * PAGE;
constexpr unsigned HOST_PORTABLE = 1;

struct Allocation {
    size_t bytes;
    Device* device;
    std::vector<bool> window_used;
};
struct Pinned {
    size_t bytes;
    // Whether the driver allocated it, or only registered it.
    bool owned;
};

auto& allocations = *new std::map<uintptr_t, Allocation>;
auto& pinned = *new std::map<uintptr_t, Pinned>;
auto& open_windows = *new std::vector<std::pair<uintptr_t, size_t>>;
uintptr_t next_address;

size_t whole_pages(size_t bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }
bool in_arena(uintptr_t address) { return address - arena < ARENA_BYTES; }

// The block that holds the whole range, or the end.
template <class Map>
auto holding(Map& blocks, uintptr_t address, size_t bytes) {
    auto block = blocks.upper_bound(address);
    if (block == blocks.begin()) return blocks.end();
    --block;
    size_t offset = address - block->first;
    return offset < block->second.bytes && bytes <= block->second.bytes - offset ? block : blocks.end();
}

bool is_pinned(const void* address, size_t bytes) { return holding(pinned, uintptr_t(address), bytes) != pinned.end(); }

std::string describe_stray(uintptr_t address) {
    if (!in_arena(address)) return address < PAGE ? "a null pointer" : "a host pointer, or no pointer at all";
    auto next = allocations.upper_bound(address);
    if (next != allocations.begin()) {
        auto& [start, allocation] = *std::prev(next);
        if (address - start < allocation.bytes + GUARD / 2)
            return format("past the end of an allocation of %zu bytes, at offset %zu", allocation.bytes,
                          address - start);
    }
    if (next != allocations.end() && next->first - address <= GUARD / 2)
        return format("%zu bytes before the start of an allocation of %zu bytes", next->first - address,
                      next->second.bytes);
    return "device memory that is freed, or was never allocated";
}

uintptr_t find_room(size_t bytes) {
    for (bool wrapped = false;;) {
        if (next_address + bytes + GUARD > arena + ARENA_BYTES) {
            if (std::exchange(wrapped, true)) throw Refusal{OUT_OF_MEMORY, ""};
            next_address = arena + GUARD;
            continue;
        }
        auto last = allocations.lower_bound(next_address + bytes + GUARD);
        uintptr_t free_from = arena + GUARD;
        if (last != allocations.begin()) --last, free_from = last->first + whole_pages(last->second.bytes) + GUARD;
        if (free_from <= next_address) return std::exchange(next_address, next_address + bytes + GUARD);
        next_address = free_from;
    }
}

void require_device_range(uintptr_t address, size_t bytes) {
    REQUIRE(holding(allocations, address, bytes) != allocations.end() || is_pinned((void*)address, bytes),
            INVALID_VALUE, "%zu bytes at %#zx: %s", bytes, address, describe_stray(address).c_str());
}

void* opened(uintptr_t address, size_t bytes) {
    std::string problem = open_range(nullptr, address, bytes);
    REQUIRE(problem.empty(), ILLEGAL_ADDRESS, "a copy of %zu bytes at %#zx: %s", bytes, address, problem.c_str());
    return (void*)address;
}

void queue_copy(Stream& stream, uintptr_t to, uintptr_t from, size_t bytes) {
    if (bytes == 0) return;
    require_device_range(to, bytes);
    require_device_range(from, bytes);
    REQUIRE(to == from || to + bytes <= from || from + bytes <= to, INVALID_VALUE, "the ranges overlap");
    enqueue(stream, [=] { memmove(opened(to, bytes), opened(from, bytes), bytes); });
}

void upload(Stream& stream, uintptr_t to, const void* from, size_t bytes) {
    if (bytes == 0) return;
    REQUIRE(from && !in_arena(uintptr_t(from)), INVALID_VALUE, "the source is not host memory");
    counters.bytes_to_device += bytes;
    if (is_pinned(from, bytes)) return queue_copy(stream, to, uintptr_t(from), bytes);
    require_device_range(to, bytes);
    counters.pageable_uploads++;
    enqueue(stream, [to, staged = std::string((const char*)from, bytes)] {
        staged.copy((char*)opened(to, staged.size()), staged.size());
    });
}

void download(Stream& stream, void* to, uintptr_t from, size_t bytes, bool wait) {
    if (bytes == 0) return;
    REQUIRE(to && !in_arena(uintptr_t(to)), INVALID_VALUE, "the destination is not host memory");
    counters.bytes_to_host += bytes;
    if (hardware.dry) memset(to, 0, bytes);
    if (!wait && is_pinned(to, bytes)) return queue_copy(stream, uintptr_t(to), from, bytes);
    // A copy to pageable memory returns only when it is done.
    require_device_range(from, bytes);
    enqueue(stream, [=] { memcpy(to, opened(from, bytes), bytes); });
    counters.synchronizations++;
    finish(stream);
    require_sound(device_of(stream));
}

template <class T>
void queue_fill(Stream& stream, uintptr_t to, T value, size_t count) {
    if (count == 0) return;
    require_device_range(to, count * sizeof(T));
    REQUIRE(to % sizeof(T) == 0, INVALID_VALUE, "%#zx is misaligned", to);
    Device *owner = owner_of(to), &device = device_of(stream);
    REQUIRE(!owner || owner == &device || device.peers >> owner->ordinal & 1, INVALID_VALUE,
            "the memory is of device %d, and the stream of device %d", owner->ordinal, device.ordinal);
    enqueue(stream, [=] { std::fill_n((T*)opened(to, count * sizeof(T)), count, value); });
}

// Freeing waits for the device, as the driver's does.
void wait_before_freeing() {
    counters.synchronizations++;
    finish(current_device());
    current_device();
}

}  // namespace

void* reserve(size_t bytes, int protection) {
    void* address = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) throw Refusal{OUT_OF_MEMORY, ""};
    return address;
}

void start_memory() {
    arena = uintptr_t(reserve(ARENA_BYTES, PROT_NONE));
    madvise((void*)arena, ARENA_BYTES, MADV_DONTDUMP);
    open_bytes = (u16*)reserve(ARENA_BYTES / PAGE * sizeof(u16), PROT_READ | PROT_WRITE);
    next_address = arena + GUARD;
}

Device* owner_of(uintptr_t address) {
    auto found = holding(allocations, address, 1);
    return found == allocations.end() ? nullptr : found->second.device;
}

std::string open_range(const Device* device, uintptr_t address, size_t bytes) {
    if (bytes == 0 || is_pinned((void*)address, bytes)) return "";
    auto found = holding(allocations, address, bytes);
    if (found == allocations.end()) return describe_stray(address);
    auto& [start, allocation] = *found;
    if (device && allocation.device != device && !(device->peers >> allocation.device->ordinal & 1))
        return format("memory of device %d, without peer access", allocation.device->ordinal);
    for (size_t window = (address - start) / WINDOW; window <= (address + bytes - 1 - start) / WINDOW; window++) {
        uintptr_t first = start + window * WINDOW;
        size_t length = std::min(WINDOW, allocation.bytes - window * WINDOW);
        u16* pages = open_bytes + (first - arena) / PAGE;
        if (*pages) continue;
        if (mprotect((void*)first, whole_pages(length), PROT_READ | PROT_WRITE))
            return "the host is out of memory mappings";
        if (!allocation.window_used[window]) memset((void*)first, POISON, length);
        allocation.window_used[window] = true;
        for (size_t offset = 0; offset < length; offset += PAGE) *pages++ = std::min(PAGE, length - offset);
        open_windows.push_back({first, whole_pages(length)});
    }
    return "";
}

void close_memory() {
    if (open_windows.empty()) return;
    uintptr_t low = UINTPTR_MAX, high = 0;
    for (auto [first, length] : open_windows) {
        std::fill_n(open_bytes + (first - arena) / PAGE, length / PAGE, 0);
        low = std::min(low, first), high = std::max(high, first + length);
    }
    mprotect((void*)low, high - low, PROT_NONE);
    open_windows.clear();
}

EXPORT int cuMemGetInfo_v2(size_t* free, size_t* total) {
    DRIVER({ *free = hardware.memory - current_device().used, *total = hardware.memory; });
}

EXPORT int cuMemAlloc_v2(uintptr_t* address, size_t bytes) {
    DRIVER({
        Device& device = current_device();
        REQUIRE(bytes > 0, INVALID_VALUE, "an allocation of no bytes");
        if (bytes > hardware.memory - device.used) throw Refusal{OUT_OF_MEMORY, ""};
        *address = find_room(whole_pages(bytes));
        allocations[*address] = {bytes, &device, std::vector<bool>(bytes / WINDOW + 1)};
        device.used += bytes;
        counters.allocations++;
    });
}

EXPORT int cuMemFree_v2(uintptr_t address) {
    DRIVER({
        if (address == 0) return;
        auto found = allocations.find(address);
        REQUIRE(found != allocations.end(), INVALID_VALUE, "%#zx is not the start of an allocation", address);
        finish(*found->second.device);
        wait_before_freeing();
        madvise((void*)address, whole_pages(found->second.bytes), MADV_DONTNEED);
        found->second.device->used -= found->second.bytes;
        allocations.erase(found);
    });
}

EXPORT int cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
    DRIVER({
        current_device();
        REQUIRE(flags < 8, INVALID_VALUE, "unknown flags %u", flags);
        *address = nullptr;
        if (bytes == 0) return;
        if (bytes > size_t(sysconf(_SC_PHYS_PAGES)) * PAGE) throw Refusal{OUT_OF_MEMORY, ""};
        *address = memset(reserve(bytes, PROT_READ | PROT_WRITE), POISON, bytes);
        pinned[uintptr_t(*address)] = {bytes, true};
    });
}
EXPORT int cuMemAllocHost_v2(void** address, size_t bytes) { return cuMemHostAlloc(address, bytes, HOST_PORTABLE); }

EXPORT int cuMemFreeHost(void* address) {
    DRIVER({
        if (!address) return;
        auto found = pinned.find(uintptr_t(address));
        REQUIRE(found != pinned.end() && found->second.owned, INVALID_VALUE, "%p is not the start of pinned memory",
                address);
        finish_everything();
        wait_before_freeing();
        munmap(address, found->second.bytes);
        pinned.erase(found);
    });
}

EXPORT int cuMemHostRegister_v2(void* address, size_t bytes, unsigned) {
    DRIVER({
        current_device();
        REQUIRE(address && bytes && !in_arena(uintptr_t(address)), INVALID_VALUE, "this is not host memory");
        auto next = pinned.lower_bound(uintptr_t(address));
        if (is_pinned(address, 1) || (next != pinned.end() && next->first < uintptr_t(address) + bytes))
            throw Refusal{HOST_MEMORY_ALREADY_REGISTERED, ""};
        pinned[uintptr_t(address)] = {bytes, false};
    });
}

EXPORT int cuMemHostUnregister(void* address) {
    DRIVER({
        auto found = pinned.find(uintptr_t(address));
        if (found == pinned.end() || found->second.owned) throw Refusal{HOST_MEMORY_NOT_REGISTERED, ""};
        finish_everything();
        wait_before_freeing();
        pinned.erase(found);
    });
}

EXPORT int cuMemHostGetDevicePointer_v2(uintptr_t* device_address, void* address, unsigned flags) {
    DRIVER({
        current_device();
        REQUIRE(flags == 0 && is_pinned(address, 1), INVALID_VALUE, "%p is not pinned, or the flags are not 0",
                address);
        *device_address = uintptr_t(address);
    });
}

EXPORT int cuMemcpyHtoDAsync_v2(uintptr_t to, const void* from, size_t bytes, void* stream) {
    DRIVER({ upload(stream_of(stream), to, from, bytes); });
}
EXPORT int cuMemcpyHtoD_v2(uintptr_t to, const void* from, size_t bytes) {
    DRIVER({
        upload(stream_of(nullptr), to, from, bytes);
        counters.synchronizations++;
        finish(stream_of(nullptr));
    });
}
EXPORT int cuMemcpyDtoHAsync_v2(void* to, uintptr_t from, size_t bytes, void* stream) {
    DRIVER({ download(stream_of(stream), to, from, bytes, false); });
}
EXPORT int cuMemcpyDtoH_v2(void* to, uintptr_t from, size_t bytes) {
    DRIVER({ download(stream_of(nullptr), to, from, bytes, true); });
}
EXPORT int cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from, size_t bytes, void* stream) {
    DRIVER({ queue_copy(stream_of(stream), to, from, bytes); });
}

EXPORT int cuMemcpyPeerAsync(uintptr_t to, void* to_context, uintptr_t from, void* from_context, size_t bytes,
                             void* stream) {
    DRIVER({
        REQUIRE(bytes == 0 || (owner_of(to) == &device_of(to_context) && owner_of(from) == &device_of(from_context)),
                INVALID_VALUE, "a pointer is not of the context given for it");
        queue_copy(stream_of(stream), to, from, bytes);
    });
}

EXPORT int cuMemsetD8Async(uintptr_t to, u8 value, size_t count, void* stream) {
    DRIVER({ queue_fill(stream_of(stream), to, value, count); });
}
EXPORT int cuMemsetD16Async(uintptr_t to, u16 value, size_t count, void* stream) {
    DRIVER({ queue_fill(stream_of(stream), to, value, count); });
}
EXPORT int cuMemsetD32Async(uintptr_t to, u32 value, size_t count, void* stream) {
    DRIVER({ queue_fill(stream_of(stream), to, value, count); });
}
