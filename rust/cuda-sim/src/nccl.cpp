// NCCL, between processes or threads of one machine. Each message is a temporary file.
//
// An operation is two pieces of work on its stream. The first posts a message to every rank that takes part, as soon as
// the stream gets there. The second waits for their messages and writes the result, as late as it may. As with NCCL,
// nothing tells a rank that another has died: it waits until `ncclCommAbort`.

#include <glob.h>
#include <sys/random.h>

#include "sim.h"

namespace nccl {

enum Status { SUCCESS, CUDA_ERROR, SYSTEM_ERROR, INTERNAL_ERROR, BAD_ARGUMENT, BAD_USAGE };
enum Kind { ALL_REDUCE, BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, SEND, RECEIVE };
enum Reduction { SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE };
const char* const KIND_NAMES[] = {"AllReduce", "Broadcast", "Reduce", "AllGather", "ReduceScatter", "Send", "Recv"};
constexpr size_t TYPE_SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
constexpr int VERSION = 22809;

// The start of the messages' paths.
struct UniqueId {
    char prefix[128];
};

struct Communicator {
    std::string prefix;
    int rank, size;
    Device* device;
    int error = SUCCESS;
    bool aborted = false;
    std::map<std::string, u64> message_counts;

    // The path of the next message on a channel, for the sender or for the receiver.
    std::string next_message(bool sending, int peer, const char* channel) {
        std::string route = format("-to%d-from%d-%s-", sending ? peer : rank, sending ? rank : peer, channel);
        return prefix + route + std::to_string(message_counts[route + (sending ? ">" : "<")]++);
    }
};

// What the ranks must agree on.
struct Agreement {
    u64 kind, count, type, reduction, root;
    bool operator==(const Agreement&) const = default;
    std::string describe() const {
        return format("%s(count %lu, type %lu, op %lu, root %lu)", KIND_NAMES[kind], count, type, reduction, root);
    }
};

struct Operation {
    Kind kind;
    uintptr_t input, output;
    size_t count;
    // `root` is also the peer of a send or receive.
    int type, reduction, root;
    std::shared_ptr<Communicator> communicator = {};
    void* stream = nullptr;
    std::vector<std::string> outgoing = {}, incoming = {};

    size_t part_bytes() const { return count * TYPE_SIZES[type]; }
    size_t input_bytes() const {
        if (kind == RECEIVE || (kind == BROADCAST && root != communicator->rank)) return 0;
        return part_bytes() * (kind == REDUCE_SCATTER ? communicator->size : 1);
    }
    size_t output_bytes() const {
        if (kind == SEND || (kind == REDUCE && root != communicator->rank)) return 0;
        return part_bytes() * (kind == ALL_GATHER ? communicator->size : 1);
    }
    Agreement agreement() const {
        return {u64(std::min(kind, SEND)), count, u64(type), u64(reduction), kind >= SEND ? 0 : u64(root)};
    }
};

auto& communicators = *new std::map<void*, std::shared_ptr<Communicator>>;
thread_local int group_depth;
thread_local std::vector<Operation> grouped;
thread_local std::vector<std::shared_ptr<Communicator>> joining;

void post(const std::string& path, const std::string& bytes) {
    REQUIRE(write_file(path + ".part", bytes) && !rename((path + ".part").c_str(), path.c_str()), SYSTEM_ERROR,
            "cannot write %s", path.c_str());
}
bool has_come(const std::string& path) { return access(path.c_str(), F_OK) == 0; }
std::string take(const std::string& path) {
    std::string bytes = read_file(path);
    unlink(path.c_str());
    return bytes;
}

char* opened(const Operation& operation, uintptr_t address, size_t bytes) {
    std::string problem = open_range(operation.communicator->device, address, bytes);
    REQUIRE(problem.empty(), ILLEGAL_ADDRESS, "nccl%s: %zu bytes at %#zx: %s", KIND_NAMES[operation.kind], bytes,
            address, problem.c_str());
    REQUIRE(!bytes || address % TYPE_SIZES[operation.type] == 0, MISALIGNED_ADDRESS, "nccl%s: %#zx is misaligned",
            KIND_NAMES[operation.kind], address);
    return (char*)address;
}

// As in NCCL, each partial result is rounded to the type.
template <class T, class Wide = T>
void reduce_as(char* output, const std::vector<const char*>& parts, size_t count, int reduction) {
    for (size_t i = 0; i < count; i++) {
        Wide total = ((const T*)parts[0])[i];
        for (size_t rank = 1; rank < parts.size(); rank++) {
            Wide x = ((const T*)parts[rank])[i];
            total = T(reduction == PRODUCT   ? total * x
                      : reduction == MAXIMUM ? std::max(total, x)
                      : reduction == MINIMUM ? std::min(total, x)
                                             : total + x);
        }
        ((T*)output)[i] = T(reduction == AVERAGE ? total / Wide(parts.size()) : total);
    }
}
constexpr decltype(&reduce_as<u8>) REDUCERS[] = {reduce_as<int8_t, int>,
                                                 reduce_as<u8, int>,
                                                 reduce_as<int>,
                                                 reduce_as<u32>,
                                                 reduce_as<i64>,
                                                 reduce_as<u64>,
                                                 reduce_as<_Float16, float>,
                                                 reduce_as<float>,
                                                 reduce_as<double>,
                                                 reduce_as<BFloat16, float>};

void start(const Operation& operation) {
    if (operation.communicator->aborted) return;
    Agreement agreement = operation.agreement();
    std::string message((char*)&agreement, sizeof agreement);
    message.append(opened(operation, operation.input, operation.input_bytes()), operation.input_bytes());
    for (auto& path : operation.outgoing) post(path, message);
}

void complete(const Operation& operation) {
    Communicator& communicator = *operation.communicator;
    if (communicator.aborted) return;
    std::deque<std::string> messages;
    std::vector<const char*> parts;
    size_t part = operation.part_bytes();
    for (auto& path : operation.incoming) {
        const char* message = messages.emplace_back(take(path)).data();
        if (auto& theirs = *(const Agreement*)message; theirs != operation.agreement()) {
            fprintf(stderr, "cuda-sim: rank %d called %s, and another %s. NCCL would hang, or give wrong numbers.\n",
                    communicator.rank, operation.agreement().describe().c_str(), theirs.describe().c_str());
            communicator.error = BAD_USAGE;
        }
        parts.push_back(message + sizeof(Agreement) +
                        (operation.kind == REDUCE_SCATTER ? communicator.rank * part : 0));
    }
    if (communicator.error || operation.output_bytes() == 0) return;
    char* output = opened(operation, operation.output, operation.output_bytes());
    if (operation.kind == BROADCAST) parts = {parts[operation.root]};
    if (operation.kind == BROADCAST || operation.kind == ALL_GATHER || operation.kind == RECEIVE)
        for (const char* from : parts) output = std::copy_n(from, part, output);
    else
        REDUCERS[operation.type](output, parts, operation.count, operation.reduction);
}

void finish_joining(Communicator& communicator) {
    std::vector<std::string> devices;
    for (int peer = 0; peer < communicator.size; peer++) {
        std::string path = communicator.next_message(false, peer, "join");
        while (!has_come(path)) let_others_run();
        devices.push_back(take(path));
    }
    std::sort(devices.begin(), devices.end());
    REQUIRE(std::adjacent_find(devices.begin(), devices.end()) == devices.end(), BAD_USAGE, "two ranks are on one GPU");
}

// All of a group's operations start before any waits.
void end_group() {
    auto operations = std::exchange(grouped, {});
    for (auto& communicator : std::exchange(joining, {})) finish_joining(*communicator);
    for (Operation& operation : operations) {
        enqueue(stream_of(operation.stream), [operation] { start(operation); });
        hurry(stream_of(operation.stream));
    }
    for (Operation& operation : operations)
        enqueue(
            stream_of(operation.stream), [operation] { complete(operation); },
            [operation] {
                return operation.communicator->aborted ||
                       std::all_of(operation.incoming.begin(), operation.incoming.end(), has_come);
            });
}

std::shared_ptr<Communicator> communicator_of(void* handle) {
    auto found = communicators.find(handle);
    REQUIRE(found != communicators.end(), BAD_ARGUMENT, "no such communicator");
    return found->second;
}

void submit(Operation operation, void* handle, void* stream_handle) {
    Communicator& communicator = *(operation.communicator = communicator_of(handle));
    // A null stream is the default stream of the communicator's device.
    Stream& stream = uintptr_t(stream_handle) <= 1 ? *communicator.device->default_stream : stream_of(stream_handle);
    operation.stream = &stream;
    REQUIRE(&device_of(stream) == communicator.device, CUDA_ERROR, "the stream is not of the communicator's device");
    REQUIRE(size_t(operation.type) < std::size(TYPE_SIZES), BAD_ARGUMENT, "invalid type %d", operation.type);
    REQUIRE(unsigned(operation.reduction) <= AVERAGE, BAD_ARGUMENT, "invalid reduction %d", operation.reduction);
    REQUIRE(operation.root >= 0 && operation.root < communicator.size, BAD_ARGUMENT, "no rank %d", operation.root);
    // The buffers are apart, or in the one arrangement that NCCL calls in place.
    size_t in = operation.input_bytes(), out = operation.output_bytes(),
           own = communicator.rank * operation.part_bytes();
    REQUIRE(!in || !out || operation.input + in <= operation.output || operation.output + out <= operation.input ||
                operation.input + (operation.kind == REDUCE_SCATTER ? own : 0) ==
                    operation.output + (operation.kind == ALL_GATHER ? own : 0),
            BAD_ARGUMENT, "the buffers overlap");
    if (operation.kind >= SEND) {
        bool sends = operation.kind == SEND;
        operation.outgoing = {communicator.next_message(true, operation.root, sends ? "data" : "ready")};
        operation.incoming = {communicator.next_message(false, operation.root, sends ? "ready" : "data")};
    } else if (operation.count > 0) {
        for (int peer = 0; peer < communicator.size; peer++) {
            operation.outgoing.push_back(communicator.next_message(true, peer, "all"));
            operation.incoming.push_back(communicator.next_message(false, peer, "all"));
        }
    }
    grouped.push_back(std::move(operation));
    if (group_depth == 0) end_group();
}

void destroy(void* handle, bool abort) {
    if (!handle) return;
    auto communicator = communicator_of(handle);
    if (!abort) finish(*communicator->device);
    communicator->aborted = true;
    communicators.erase(handle);
    glob_t unread{};
    if (!glob(format("%s-to%d-*[0-9]", communicator->prefix.c_str(), communicator->rank).c_str(), 0, nullptr, &unread))
        for (size_t i = 0; i < unread.gl_pathc; i++) unlink(unread.gl_pathv[i]);
    globfree(&unread);
}

// The driver's errors become NCCL's.
int translate(int status) { return status == NOT_INITIALIZED || status > BAD_USAGE ? CUDA_ERROR : status; }
#define NCCL(...) return translate(enter(__func__, [&] __VA_ARGS__))

EXPORT int ncclGetVersion(int* version) { return *version = VERSION, SUCCESS; }
EXPORT const char* ncclGetLastError(void*) { return ""; }
EXPORT const char* ncclGetErrorString(int status) {
    static const char* const TEXTS[] = {"no error",       "unhandled cuda error", "unhandled system error",
                                        "internal error", "invalid argument",     "invalid usage"};
    return size_t(status) < std::size(TEXTS) ? TEXTS[status] : "unknown result code";
}

EXPORT int ncclGetUniqueId(UniqueId* id) {
    u64 random;
    *id = {};
    if (getrandom(&random, sizeof random, 0) < 0) return SYSTEM_ERROR;
    return snprintf(id->prefix, sizeof id->prefix, "%s/cuda-sim-nccl-%016lx", getenv("TMPDIR") ?: "/tmp", random) <
                   int(sizeof id->prefix)
               ? SUCCESS
               : SYSTEM_ERROR;
}

EXPORT int ncclCommInitRank(void** handle, int size, UniqueId id, int rank) {
    NCCL({
        REQUIRE(rank >= 0 && rank < size, BAD_ARGUMENT, "rank %d of %d", rank, size);
        std::string prefix(id.prefix, strnlen(id.prefix, sizeof id.prefix));
        REQUIRE(prefix.find("/cuda-sim-nccl-") != prefix.npos, BAD_ARGUMENT, "the id is not from ncclGetUniqueId");
        auto communicator = std::make_shared<Communicator>(prefix, rank, size, &current_device());
        for (int peer = 0; peer < size; peer++)
            post(communicator->next_message(true, peer, "join"), std::to_string(current_device().physical));
        joining.push_back(communicator);
        if (group_depth == 0) end_group();
        communicators[*handle = communicator.get()] = communicator;
    });
}

EXPORT int ncclCommDestroy(void* handle) {
    NCCL({ destroy(handle, false); });
}
EXPORT int ncclCommAbort(void* handle) {
    NCCL({ destroy(handle, true); });
}
EXPORT int ncclCommGetAsyncError(void* handle, int* error) {
    NCCL({ *error = communicator_of(handle)->error; });
}
EXPORT int ncclCommCount(void* handle, int* size) {
    NCCL({ *size = communicator_of(handle)->size; });
}
EXPORT int ncclCommUserRank(void* handle, int* rank) {
    NCCL({ *rank = communicator_of(handle)->rank; });
}

EXPORT int ncclGroupStart() { return group_depth++, SUCCESS; }
EXPORT int ncclGroupEnd() {
    NCCL({
        REQUIRE(group_depth > 0, BAD_USAGE, "no group is open");
        if (--group_depth == 0) end_group();
    });
}

EXPORT int ncclAllReduce(uintptr_t in, uintptr_t out, size_t count, int type, int reduction, void* handle,
                         void* stream) {
    NCCL({ submit({ALL_REDUCE, in, out, count, type, reduction, 0}, handle, stream); });
}
EXPORT int ncclBroadcast(uintptr_t in, uintptr_t out, size_t count, int type, int root, void* handle, void* stream) {
    NCCL({ submit({BROADCAST, in, out, count, type, SUM, root}, handle, stream); });
}
EXPORT int ncclReduce(uintptr_t in, uintptr_t out, size_t count, int type, int reduction, int root, void* handle,
                      void* stream) {
    NCCL({ submit({REDUCE, in, out, count, type, reduction, root}, handle, stream); });
}
EXPORT int ncclAllGather(uintptr_t in, uintptr_t out, size_t count, int type, void* handle, void* stream) {
    NCCL({ submit({ALL_GATHER, in, out, count, type, SUM, 0}, handle, stream); });
}
EXPORT int ncclReduceScatter(uintptr_t in, uintptr_t out, size_t count, int type, int reduction, void* handle,
                             void* stream) {
    NCCL({ submit({REDUCE_SCATTER, in, out, count, type, reduction, 0}, handle, stream); });
}
EXPORT int ncclSend(uintptr_t in, size_t count, int type, int peer, void* handle, void* stream) {
    NCCL({ submit({SEND, in, 0, count, type, SUM, peer}, handle, stream); });
}
EXPORT int ncclRecv(uintptr_t out, size_t count, int type, int peer, void* handle, void* stream) {
    NCCL({ submit({RECEIVE, 0, out, count, type, SUM, peer}, handle, stream); });
}

}  // namespace nccl
