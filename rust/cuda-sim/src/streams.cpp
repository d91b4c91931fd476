// Streams and events. Work runs as late as CUDA allows, so a missing wait shows as a wrong result.

#include <ctime>
#include <thread>

#include "sim.h"

// The moment when a stream has done this much of its work.
struct Mark {
    std::shared_ptr<Stream> stream;
    u64 position = 0;
};

struct Stream : std::enable_shared_from_this<Stream> {
    struct Work {
        std::vector<Mark> after;
        std::function<void()> run;
        std::function<bool()> ready;
    };
    Device* device;
    // Whether it takes turns with the default stream.
    bool blocking;
    int priority;
    std::deque<Work> queue;
    u64 done = 0;
    Mark end() { return {shared_from_this(), done + queue.size()}; }
};

namespace {

constexpr size_t QUEUE_LIMIT = 1024;
constexpr unsigned STREAM_NON_BLOCKING = 1, EVENT_DISABLE_TIMING = 2;
constexpr int HIGHEST_PRIORITY = -5;

struct Event {
    Device* device;
    bool timed;
    Mark mark;
    std::shared_ptr<double> milliseconds;
};

auto& streams = *new std::map<void*, std::shared_ptr<Stream>>;
auto& events = *new std::map<void*, std::unique_ptr<Event>>;

bool reached(const Mark& mark) { return !mark.stream || mark.stream->done >= mark.position; }

// Runs all that it can up to the mark, and says whether it got there.
bool advance(const Mark& mark) {
    while (!reached(mark)) {
        Stream& stream = *mark.stream;
        Stream::Work& work = stream.queue.front();
        for (const Mark& earlier : work.after)
            if (!advance(earlier)) return false;
        if (work.ready && !stream.device->fault && !work.ready()) return false;
        try {
            if (work.run && !stream.device->fault && !hardware.dry) work.run();
        } catch (const Refusal& fault) {
            fprintf(stderr, "cuda-sim: fault on device %d: %s\n", stream.device->ordinal, fault.reason.c_str());
            stream.device->fault = fault.status;
        }
        close_memory();
        stream.queue.pop_front();
        stream.done++;
    }
    return true;
}

void run_until(Mark mark) {
    while (!advance(mark)) let_others_run();
}

void finish_streams(const Device* only) {
    std::vector<Mark> ends;
    for (auto& [handle, stream] : streams)
        if (!only || stream->device == only) ends.push_back(stream->end());
    for (const Mark& end : ends) run_until(end);
}

void push(Stream& stream, Stream::Work work) {
    require_sound(*stream.device);
    Stream& default_stream = *stream.device->default_stream;
    if (stream.blocking) work.after.push_back(default_stream.end());
    if (&stream == &default_stream)
        for (auto& [handle, other] : streams)
            if (other->device == stream.device && other->blocking && !other->queue.empty())
                work.after.push_back(other->end());
    stream.queue.push_back(std::move(work));
    if (stream.queue.size() > QUEUE_LIMIT) run_until({stream.shared_from_this(), stream.done + 1});
    if (hardware.launch_blocking) {
        finish(stream);
        require_sound(*stream.device);
    }
}

Event& event_of(void* handle) {
    auto found = events.find(handle);
    REQUIRE(found != events.end(), INVALID_HANDLE, "no such event");
    return *found->second;
}

// Unfinished work is reported once and then done, so that polling ends.
void query(const Mark& mark, const Device& device) {
    require_sound(device);
    if (reached(mark)) return;
    advance(mark);
    throw Refusal{NOT_READY, ""};
}

void synchronize(const Mark& mark, const Device& device) {
    counters.synchronizations++;
    run_until(mark);
    require_sound(device);
}

}  // namespace

std::shared_ptr<Stream> new_stream(Device& device, bool blocking, int priority) {
    auto stream = std::make_shared<Stream>();
    stream->device = &device;
    stream->blocking = blocking;
    stream->priority = priority;
    return streams[stream.get()] = stream;
}

Stream& stream_of(void* handle) {
    // 1 is CU_STREAM_LEGACY.
    if (uintptr_t(handle) <= 1) return *current_device().default_stream;
    auto found = streams.find(handle);
    REQUIRE(found != streams.end(), INVALID_HANDLE, "no such stream");
    return *found->second;
}

Device& device_of(Stream& stream) { return *stream.device; }
void enqueue(Stream& stream, std::function<void()> work, std::function<bool()> ready) {
    push(stream, {{}, std::move(work), std::move(ready)});
}
void finish(Stream& stream) { run_until(stream.end()); }
void finish(Device& device) { finish_streams(&device); }
void finish_everything() { finish_streams(nullptr); }

void let_others_run() {
    driver_lock.unlock();
    usleep(300);
    driver_lock.lock();
}

void hurry(Stream& stream) {
    static auto& urgent = *new std::vector<Mark>;
    if (advance(stream.end())) return;
    urgent.push_back(stream.end());
    if (urgent.size() > 1) return;
    std::thread([] {
        std::lock_guard guard(driver_lock);
        while (std::erase_if(urgent, advance), !urgent.empty()) let_others_run();
    }).detach();
}

EXPORT int cuStreamCreateWithPriority(void** stream, unsigned flags, int priority) {
    DRIVER({
        REQUIRE(flags <= STREAM_NON_BLOCKING, INVALID_VALUE, "unknown flags %u", flags);
        *stream = new_stream(current_device(), flags == 0, std::clamp(priority, HIGHEST_PRIORITY, 0)).get();
    });
}
EXPORT int cuStreamCreate(void** stream, unsigned flags) { return cuStreamCreateWithPriority(stream, flags, 0); }
EXPORT int cuStreamGetPriority(void* stream, int* priority) {
    DRIVER({ *priority = stream_of(stream).priority; });
}

EXPORT int cuCtxGetStreamPriorityRange(int* least, int* greatest) {
    DRIVER({
        current_device();
        if (least) *least = 0;
        if (greatest) *greatest = HIGHEST_PRIORITY;
    });
}

EXPORT int cuStreamDestroy_v2(void* stream) {
    DRIVER({
        REQUIRE(uintptr_t(stream) > 1, INVALID_HANDLE, "the default stream cannot be destroyed");
        finish(stream_of(stream));
        streams.erase(stream);
    });
}

EXPORT int cuStreamSynchronize(void* handle) {
    DRIVER({
        Stream& stream = stream_of(handle);
        if (&stream == stream.device->default_stream.get()) push(stream, {});
        synchronize(stream.end(), *stream.device);
    });
}
EXPORT int cuStreamQuery(void* stream) {
    DRIVER({ query(stream_of(stream).end(), *stream_of(stream).device); });
}

EXPORT int cuStreamWaitEvent(void* stream, void* event, unsigned flags) {
    DRIVER({
        REQUIRE(flags == 0, INVALID_VALUE, "unknown flags %u", flags);
        push(stream_of(stream), {{event_of(event).mark}, nullptr, nullptr});
    });
}

EXPORT int cuEventCreate(void** handle, unsigned flags) {
    DRIVER({
        REQUIRE(flags < 8, INVALID_VALUE, "unknown flags %u", flags);
        auto event = std::make_unique<Event>(&current_device(), !(flags & EVENT_DISABLE_TIMING));
        *handle = event.get();
        events[*handle] = std::move(event);
    });
}
EXPORT int cuEventDestroy_v2(void* event) {
    DRIVER({ events.erase(&event_of(event)); });
}

EXPORT int cuEventRecord(void* handle, void* stream_handle) {
    DRIVER({
        Event& event = event_of(handle);
        Stream& stream = stream_of(stream_handle);
        REQUIRE(event.device == stream.device, INVALID_HANDLE, "the event is of device %d, and the stream of device %d",
                event.device->ordinal, stream.device->ordinal);
        event.milliseconds = std::make_shared<double>();
        enqueue(stream, [milliseconds = event.milliseconds] {
            timespec now;
            clock_gettime(CLOCK_MONOTONIC, &now);
            *milliseconds = now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
        });
        event.mark = stream.end();
    });
}
EXPORT int cuEventQuery(void* event) {
    DRIVER({ query(event_of(event).mark, *event_of(event).device); });
}
EXPORT int cuEventSynchronize(void* event) {
    DRIVER({ synchronize(event_of(event).mark, *event_of(event).device); });
}

EXPORT int cuEventElapsedTime_v2(float* milliseconds, void* first, void* second) {
    DRIVER({
        Event &start = event_of(first), &end = event_of(second);
        REQUIRE(start.timed && end.timed, INVALID_HANDLE, "an event was made without timing");
        REQUIRE(start.milliseconds && end.milliseconds, INVALID_HANDLE, "an event has not been recorded");
        REQUIRE(start.device == end.device, INVALID_HANDLE, "the events are of different devices");
        if (!reached(start.mark) || !reached(end.mark)) throw Refusal{NOT_READY, ""};
        *milliseconds = *end.milliseconds - *start.milliseconds;
    });
}
EXPORT int cuEventElapsedTime(float* milliseconds, void* start, void* end) {
    return cuEventElapsedTime_v2(milliseconds, start, end);
}
