// A merge sort: tiles in shared memory, and then passes that merge pairs of sorted stretches. A stretch keeps only
// its first `k` entries, so that the passes cost little when few are asked for.
#include "numbers.cuh"
#include "walk.cuh"

// An entry is a key and a position. So all differ, and any sort of them is stable.
struct Short {
    using Key = u32;
    u64 bits;

    static __device__ Short of(Key key, u64 position) { return {(u64)key << 32 | (u32)position}; }
    __device__ i64 position() const { return (u32)bits; }
    __device__ bool operator<(Short other) const { return bits < other.bits; }
};

struct alignas(16) Long {
    using Key = u64;
    u64 key, place;

    static __device__ Long of(Key key, u64 position) { return {key, position}; }
    __device__ i64 position() const { return place; }
    __device__ bool operator<(Long other) const { return key < other.key || (key == other.key && place < other.place); }
};

template <class Entry> DEVICE Entry last_entry() { return Entry::of(~(typename Entry::Key)0, ~0ull); }

// An odd number of entries a thread keeps neighbouring threads in different banks.
constexpr int THREADS = 256, ITEMS = 9, TILE = THREADS * ITEMS;

// How many of the first `rank` entries of the merge of `a` and `b` come from `a`.
template <class Entry> DEVICE int split(const Entry* a, int a_count, const Entry* b, int b_count, int rank) {
    int low = max(rank - b_count, 0), high = min(rank, a_count);
    while (low < high) {
        int middle = (low + high) / 2;
        if (b[rank - 1 - middle] < a[middle]) high = middle;
        else low = middle + 1;
    }
    return low;
}

// The same in global memory, where each step is slow. Each half of a warp has one rank, and probes 16 places at once.
template <class Entry> DEVICE i64 split_together(const Entry* a, i64 a_count, const Entry* b, i64 b_count, i64 rank) {
    i64 low = max(rank - b_count, (i64)0), high = min(rank, a_count);
    while (__any_sync(ALL_LANES, low < high)) {
        i64 step = (high - low + 15) / 16, probe = low + (threadIdx.x % 16 + 1) * step - 1;
        bool is_taken = low < high && probe < high && a[probe] < b[rank - 1 - probe];
        low += step * __popc(__ballot_sync(ALL_LANES, is_taken) >> (threadIdx.x & 16) & 0xffff);
        high = max(low, min(high, low + step - 1));
    }
    return low;
}

// The entries from `rank` on of the merge of `a[..a_count]` with the `b_count` that follow those.
template <class Entry>
DEVICE void merge_items(Entry (&items)[ITEMS], const Entry* a, int a_count, int b_count, int rank) {
    int end = a_count + b_count, left = split(a, a_count, a + a_count, b_count, rank), right = a_count + rank - left;
    Entry first = left < a_count ? a[left] : last_entry<Entry>(), second = right < end ? a[right] : last_entry<Entry>();
#pragma unroll
    for (int j = 0; j < ITEMS; j++) {
        bool takes_second = second < first;
        items[j] = takes_second ? second : first;
        int next = takes_second ? ++right : ++left;
        Entry fresh = next < (takes_second ? end : a_count) ? a[next] : last_entry<Entry>();
        first = takes_second ? first : fresh;
        second = takes_second ? fresh : second;
    }
}

// Stretches lie `[row][stretch][kept]`. The last launch writes positions, as `[row][kept]`, instead of entries.
template <class Entry> struct Target {
    Entry* entries;
    i64* positions;
    i64 kept;

    __device__ void store(u64 stretch, i64 rank, Entry entry) const {
        if (positions) positions[stretch * kept + rank] = entry.position();
        else entries[stretch * kept + rank] = entry;
    }
};

struct Keys {
    const void* x;
    i64 n, step;
    // If not 0, the values are indices, and all that are not below this count as equal to it.
    u64 limit;
    DType dtype;
    int descending;
    Walk<1> rows;
};

template <class Key, class T>
DEVICE void read_keys(Key (&keys)[ITEMS], const T* x, const i64 (&offsets)[ITEMS], u64 limit) {
#pragma unroll
    for (int j = 0; j < ITEMS; j++) {
        Work<T> value = work(x[offsets[j]]);
        keys[j] = (Key)(same<T, i64> && limit ? min((u64)to_bits(value), limit) : order_key(value));
    }
}

// `lanes` threads sort one of a row's `tiles`.
template <class Entry>
__global__ void __launch_bounds__(THREADS)
    sort_tiles(Target<Entry> target, u64 tasks, Divisor tiles, int lanes, Keys keys) {
    using Key = typename Entry::Key;
    __shared__ Entry shared[TILE];
    int lane = threadIdx.x & (lanes - 1);
    u64 task = thread_index() >> (__ffs(lanes) - 1), row = tiles.quotient(task);
    i64 start = (task - row * tiles.size) * TILE, origin[1] = {};
    int count = task < tasks ? (int)min(keys.n - start, (i64)TILE) : 0;
    keys.rows.advance(row, origin);

    // The entries carry their positions, so a thread may take any of them.
    Entry items[ITEMS];
    Key found[ITEMS] = {};
    if (lane < count) {
        i64 offsets[ITEMS];
#pragma unroll
        for (int j = 0; j < ITEMS; j++) offsets[j] = origin[0] + (start + min(lane + j * lanes, count - 1)) * keys.step;
        WITH_TYPE(keys.dtype, T, read_keys(found, static_cast<const T*>(keys.x), offsets, keys.limit))
    }
#pragma unroll
    for (int j = 0; j < ITEMS; j++) {
        int at = lane + j * lanes;
        items[j] = at < count ? Entry::of(keys.descending ? ~found[j] : found[j], start + at) : last_entry<Entry>();
    }
#pragma unroll
    for (int round = 0; round < ITEMS; round++) {
#pragma unroll
        for (int j = round % 2; j + 1 < ITEMS; j += 2) {
            Entry first = items[j], second = items[j + 1];
            bool swaps = second < first;
            items[j] = swaps ? second : first;
            items[j + 1] = swaps ? first : second;
        }
    }

    for (int width = 1;; width *= 2) {
#pragma unroll
        for (int j = 0; j < ITEMS; j++) shared[threadIdx.x * ITEMS + j] = items[j];
        if (lanes == 1) break;
        __syncthreads();
        if (width == lanes) break;
        int within = threadIdx.x & (2 * width - 1);
        if (within * ITEMS < target.kept)
            merge_items(items, shared + (threadIdx.x - within) * ITEMS, width * ITEMS, width * ITEMS, within * ITEMS);
        else {
#pragma unroll
            for (int j = 0; j < ITEMS; j++) items[j] = last_entry<Entry>();
        }
        __syncthreads();
    }
    const Entry* sorted = shared + (threadIdx.x - lane) * ITEMS;
    for (int rank = lane; rank < min((i64)count, target.kept); rank += lanes) target.store(task, rank, sorted[rank]);
}

// Each of a row's `stretches` stands for `span` of its `n` elements, and holds at most `kept` entries. A block makes
// one of the `tiles` of the merge of one of the `pairs`.
template <class Entry>
__global__ void __launch_bounds__(THREADS) merge_stretches(Target<Entry> target, const Entry* source, i64 n, i64 span,
                                                           i64 kept, i64 stretches, Divisor pairs, Divisor tiles) {
    __shared__ Entry shared[TILE];
    __shared__ i64 splits[2];
    u64 merged = tiles.quotient(blockIdx.x), row = pairs.quotient(merged);
    i64 left = 2 * (merged - row * pairs.size), first = (blockIdx.x - merged * tiles.size) * TILE;
    i64 a_count = min(n - left * span, kept), b_count = max(min(n - (left + 1) * span, kept), (i64)0);
    i64 last = min(first + TILE, min(a_count + b_count, target.kept));
    if (first >= last) return;
    const Entry *a = source + (row * stretches + left) * kept, *b = a + kept;
    if (threadIdx.x < WARP) {
        i64 found = split_together(a, a_count, b, b_count, threadIdx.x < 16 ? first : last);
        if (threadIdx.x % 16 == 0) splits[threadIdx.x / 16] = found;
    }
    __syncthreads();

    int count = (int)(last - first), from_a = (int)(splits[1] - splits[0]), rank = threadIdx.x * ITEMS;
    a += splits[0];
    b += first - splits[0];
#pragma unroll
    for (int j = 0; j < ITEMS; j++) {
        int at = threadIdx.x + j * blockDim.x;
        if (at < count) shared[at] = at < from_a ? a[at] : b[at - from_a];
    }
    __syncthreads();
    Entry items[ITEMS];
    merge_items(items, shared, from_a, count - from_a, min(rank, count));
    __syncthreads();
#pragma unroll
    for (int j = 0; j < ITEMS; j++) shared[rank + j] = items[j];
    __syncthreads();
    for (int at = threadIdx.x; at < count; at += blockDim.x) target.store(merged, first + at, shared[at]);
}

template <class T>
__global__ void search_sorted(i64* index, const T* sorted, const T* x, i64 total, i64 n, Divisor m, int right) {
    i64 i = thread_index();
    if (i >= total) return;
    const T* row = sorted + m.quotient(i) * n;
    auto key = order_key(work(x[i]));
    i64 count = 0;
    for (i64 unknown = n; unknown > 0; unknown /= 2) {
        i64 step = (unknown + 1) / 2;
        auto probe = order_key(work(row[count + step - 1]));
        if (probe < key || (right && probe == key)) count += step;
    }
    index[i] = count;
}
