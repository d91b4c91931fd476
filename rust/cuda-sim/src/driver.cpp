// The driver's start, its devices and their primary contexts.

#include <pthread.h>

#include "sim.h"

namespace {

constexpr int MAX_DEVICES = 8, DRIVER_VERSION = 13000;
// Never destroyed, since other libraries' destructors still call the driver.
auto& devices = *new std::deque<Device>;
bool started, forked;
thread_local Device* current;
thread_local std::vector<Device*> pushed;

// CUDA_VISIBLE_DEVICES counts up to its first entry that is no device.
std::vector<int> visible_devices(int present) {
    const char* list = getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7";
    for (std::vector<int> seen;;) {
        char* end;
        long index = strtol(list, &end, 10);
        if (end == list || index < 0 || index >= present) return seen;
        if (std::count(seen.begin(), seen.end(), index)) return {};
        seen.push_back(index);
        list = *end == ',' ? end + 1 : "";
    }
}

Device& device_at(int ordinal) {
    if (ordinal < 0 || ordinal >= int(devices.size())) throw Refusal{INVALID_DEVICE, ""};
    return devices[ordinal];
}

int attribute(int which, const Device& device) {
    switch (which) {
        case 1:
        case 2:
        case 3: return MAX_THREADS;  // Threads in a block, and along its x and y.
        case 4: return 64;           // Along its z.
        case 5: return INT32_MAX;    // Blocks along a grid's x.
        case 6:
        case 7: return 65535;  // Along its y and z.
        case 8: return DEFAULT_SHARED_LIMIT;
        case 9:
        case 12:
        case 82: return 65536;  // Constant memory, and registers.
        case 10: return 32;     // The warp.
        case 13:
        case 36: return 1000000;  // Clock rates.
        case 16: return hardware.multiprocessors;
        case 17:
        case 18:
        case 20:
        case 32:
        case 34:
        case 50:
        case 84: return 0;
        case 19:
        case 31:
        case 41:
        case 78:
        case 91: return 1;                // Mapped memory, unified addresses, priorities.
        case 33: return device.physical;  // The PCI bus.
        case 37: return 256;              // The memory bus's width.
        case 38: return 4 << 20;          // The L2 cache.
        case 39: return hardware.capability == 75 ? 1024 : 2048;
        case 75: return hardware.capability / 10;
        case 76: return hardware.capability % 10;
        case 81: return hardware.shared_limit + (hardware.capability == 75 ? 0 : 1024);
        case 97: return hardware.shared_limit;
        case 106: return 16;  // Blocks on a multiprocessor.
    }
    throw Refusal{INVALID_VALUE, format("attribute %d is not simulated", which)};
}

}  // namespace

int enter(const char* name, Body body) {
    // Before the lock, which a thread that the fork left behind may hold.
    if (!started || forked) return NOT_INITIALIZED;
    std::lock_guard guard(driver_lock);
    while (driver_is_held) let_others_run();
    try {
        body.call(body.lambda);
        return 0;
    } catch (const Refusal& refusal) {
        if (!refusal.reason.empty()) fprintf(stderr, "cuda-sim: %s: %s\n", name, refusal.reason.c_str());
        return refusal.status;
    }
}

void require_sound(const Device& device) {
    if (device.fault) throw Refusal{device.fault, ""};
}

Device& current_device() {
    REQUIRE(current, INVALID_CONTEXT, "this thread has no current context");
    require_sound(*current);
    return *current;
}

Device& device_of(void* context) {
    for (Device& device : devices)
        if (&device == context && device.retained) return device;
    throw Refusal{INVALID_CONTEXT, "no such context"};
}

// For tests: a count since the process began, or -1 for an unknown name.
EXPORT i64 rushlight_sim_counter(const char* wanted) {
    std::lock_guard guard(driver_lock);
#define X(name) \
    if (!strcmp(wanted, #name)) return counters.name;
    COUNTERS(X)
#undef X
    return -1;
}

EXPORT int cuInit(unsigned flags) {
    if (forked) return NOT_INITIALIZED;
    if (flags) return INVALID_VALUE;
    std::lock_guard guard(driver_lock);
    if (started) return 0;
    std::vector<int> visible = visible_devices(std::clamp<long>(setting("RUSHLIGHT_SIM_DEVICES", 2), 0, MAX_DEVICES));
    if (visible.empty()) return NO_DEVICE;
    int capability = setting("RUSHLIGHT_SIM_CAPABILITY", 80);
    size_t shared_kib = capability < 80                         ? 64
                        : capability == 80                      ? 163
                        : capability == 90 || capability == 100 ? 227
                                                                : 99;
    hardware = {capability,
                int(setting("RUSHLIGHT_SIM_MULTIPROCESSORS", 2)),
                size_t(setting("RUSHLIGHT_SIM_MEMORY_MB", 4096)) << 20,
                shared_kib << 10,
                setting("RUSHLIGHT_SIM_PEER_ACCESS", 1) != 0,
                setting("CUDA_LAUNCH_BLOCKING", 0) != 0,
                setting("RUSHLIGHT_SIM_DRY", 0) != 0,
                setting("RUSHLIGHT_SIM_LOADS_WAIT", 0) != 0};
    start_memory();
    for (int physical : visible) {
        Device& device = devices.emplace_back();
        device.ordinal = devices.size() - 1, device.physical = physical;
        device.default_stream = new_stream(device, false, 0);
    }
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    started = true;
    return 0;
}

EXPORT int cuDriverGetVersion(int* version) {
    *version = setting("RUSHLIGHT_SIM_DRIVER_VERSION", DRIVER_VERSION);
    return 0;
}

EXPORT int cuGetErrorName(int status, const char** out) {
    *out = status == 0 ? "CUDA_SUCCESS" : nullptr;
#define X(name, code, text) \
    if (status == code) *out = "CUDA_ERROR_" #name;
    DRIVER_ERRORS(X)
#undef X
    return *out ? 0 : INVALID_VALUE;
}

EXPORT int cuGetErrorString(int status, const char** out) {
    *out = status == 0 ? "no error" : nullptr;
#define X(name, code, text) \
    if (status == code) *out = text;
    DRIVER_ERRORS(X)
#undef X
    return *out ? 0 : INVALID_VALUE;
}

EXPORT int cuDeviceGetCount(int* count) {
    DRIVER({ *count = devices.size(); });
}
EXPORT int cuDeviceGet(int* device, int ordinal) {
    DRIVER({ *device = device_at(ordinal).ordinal; });
}
EXPORT int cuDeviceGetName(char* name, int length, int device) {
    DRIVER({ snprintf(name, length, "Simulated GPU %d", device_at(device).ordinal); });
}
EXPORT int cuDeviceGetAttribute(int* value, int which, int device) {
    DRIVER({ *value = attribute(which, device_at(device)); });
}
EXPORT int cuDeviceTotalMem_v2(size_t* bytes, int device) {
    DRIVER({ device_at(device), *bytes = hardware.memory; });
}

EXPORT int cuDevicePrimaryCtxRetain(void** context, int ordinal) {
    DRIVER({
        device_at(ordinal).retained = true;
        *context = &device_at(ordinal);
    });
}
EXPORT int cuDevicePrimaryCtxRelease_v2(int ordinal) {
    DRIVER({ device_of(&device_at(ordinal)); });
}

EXPORT int cuCtxGetCurrent(void** context) {
    DRIVER({ *context = current; });
}
EXPORT int cuCtxSetCurrent(void* context) {
    DRIVER({ current = context ? &device_of(context) : nullptr; });
}
EXPORT int cuCtxGetDevice(int* device) {
    DRIVER({ *device = current_device().ordinal; });
}
EXPORT int cuCtxPushCurrent_v2(void* context) {
    DRIVER({ pushed.push_back(std::exchange(current, &device_of(context))); });
}
EXPORT int cuCtxPopCurrent_v2(void** context) {
    DRIVER({
        REQUIRE(current, INVALID_CONTEXT, "this thread has no current context");
        if (context) *context = current;
        current = pushed.empty() ? nullptr : pushed.back();
        if (!pushed.empty()) pushed.pop_back();
    });
}

EXPORT int cuCtxSynchronize() {
    DRIVER({
        counters.synchronizations++;
        finish(current_device());
        require_sound(*current);
    });
}

EXPORT int cuDeviceCanAccessPeer(int* can, int device, int peer) {
    DRIVER({ *can = &device_at(device) != &device_at(peer) && hardware.peer_access; });
}

EXPORT int cuCtxEnablePeerAccess(void* context, unsigned flags) {
    DRIVER({
        Device &device = current_device(), &peer = device_of(context);
        REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
        REQUIRE(&device != &peer, INVALID_DEVICE, "a device is not its own peer");
        REQUIRE(hardware.peer_access, PEER_ACCESS_UNSUPPORTED, "these devices cannot reach each other");
        if (device.peers >> peer.ordinal & 1) throw Refusal{PEER_ACCESS_ALREADY_ENABLED, ""};
        device.peers |= 1 << peer.ordinal;
    });
}
