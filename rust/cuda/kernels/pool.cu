// Max and average pooling. A team takes each window: one thread, or a warp if windows are large. The backward passes
// gather, with a thread for each input.
#include "numbers.cuh"
#include "spatial.cuh"
#include "teams.cuh"

enum Windows { SLIDING, SLIDING_WITH_PADDING, ADAPTIVE };

// The part of one window that lies inside the input, along one axis.
struct Span {
    int first, count;
    int skipped;  // taps before the input
    int weight;   // this axis's factor in an average's divisor
};

DEVICE int scaled_down(int index, int by, int over) { return int((u64)index * by / u32(over)); }
DEVICE int scaled_up(int index, int by, int over) { return int(((u64)index * by + over - 1) / u32(over)); }

DEVICE Span span(const Axis& axis, int windows, int output, int inputs, int outputs) {
    if (windows == ADAPTIVE) {
        int first = scaled_down(output, inputs, outputs), count = scaled_up(output + 1, inputs, outputs) - first;
        return {first, count, 0, count};
    }
    int start = axis.input(output, 0);
    auto taps_before = [&](int end) {
        return end > start ? min(axis.kernel, int(axis.dilation.quotient(end - start - 1)) + 1) : 0;
    };
    int skipped = taps_before(0), count = taps_before(inputs) - skipped;
    int weight = windows == SLIDING ? count : taps_before(inputs + axis.padding);
    return {axis.input(output, skipped), count, skipped, weight};
}

struct Window {
    Span z, y, x;

    DEVICE Window(const Geometry& g, int windows, Point p)
        : z(span(g.z, windows, p.z, g.in.depth, g.out.depth)),
          y(span(g.y, windows, p.y, g.in.height.value, g.out.height.value)),
          x(span(g.x, windows, p.x, g.in.width.value, g.out.width.value)) {}

    DEVICE int size() const { return z.count * y.count * x.count; }
    DEVICE i64 weight() const { return max((i64)z.weight * y.weight * x.weight, (i64)1); }

    // Calls `visit(offset, tap)` for this thread's inputs, in row-major order.
    template <class F> DEVICE void for_inputs(const Geometry& g, const Team& team, F visit) const {
        auto at = [&](int i, int j, int k) {
            visit(g.in.offset(z.first + i * g.z.dilation.value, y.first + j * g.y.dilation.value,
                              x.first + k * g.x.dilation.value),
                  ((z.skipped + i) * g.y.kernel + y.skipped + j) * g.x.kernel + x.skipped + k);
        };
        if (team.size == 1) {
            for (int i = 0; i < z.count; i++)
                for (int j = 0; j < y.count; j++)
                    for (int k = 0; k < x.count; k++) at(i, j, k);
        } else {
            for (u32 n = team.lane; n < u32(size()); n += team.size)
                at(n / x.count / y.count, n / x.count % y.count, n % x.count);
        }
    }
};

// At most one of `taps` and `offsets` is there.
template <class T>
__global__ void __launch_bounds__(256) max_pool(T* __restrict__ y, u8* taps, i64* offsets, const T* __restrict__ x,
                                                Geometry g, i64 count, int windows, int threads) {
    using W = Wide<T>;
    Team team(threads);
    i64 plane = min(team.index, count - 1);
    Window window(g, windows, g.out.split(plane));
    x += plane * g.in.volume.value;
    W best = lowest_value<W>();
    int winner = -1;
    window.for_inputs(g, team, [&](int offset, int tap) {
        W value = widen(x[offset]);
        if (value > best || value != value || winner < 0) best = value, winner = taps ? tap : offset;
    });
    for (int step = team.size / 2; step > 0; step /= 2) {
        W value = shuffle_xor(best, step);
        int rival = shuffle_xor(winner, step);
        bool wins = value != value ? best == best || rival > winner
                                   : value > best || (value == best && u32(rival) < u32(winner));
        if (wins) best = value, winner = rival;
    }
    if (team.index >= count || team.lane > 0) return;
    y[team.index] = narrow<T>(best);
    if (taps) taps[team.index] = u8(max(winner, 0));
    if (offsets) offsets[team.index] = max(winner, 0);
}

template <class T>
__global__ void __launch_bounds__(256) max_pool_backward(T* __restrict__ dx, const T* __restrict__ dy,
                                                         const u8* __restrict__ taps, Geometry g, i64 count) {
    i64 index = thread_index(), plane = index;
    if (index >= count) return;
    Point p = g.in.split(plane);
    i64 first = plane * g.out.volume.value;
    Sum<T> sum = 0;
    g.for_readers(p, [&](int output, int tap) {
        if (taps[first + output] == tap) sum += term(dy[first + output]);
    });
    dx[index] = rounded<T>(sum);
}

template <class W> DEVICE W divided(W sum, i64 divisor) { return sum / W(divisor); }
template <> DEVICE u64 divided(u64 sum, i64 divisor) {
    return divisor == 0 ? 0 : divisor == -1 ? 0 - sum : u64(i64(sum) / divisor);
}

template <class T>
__global__ void __launch_bounds__(256) avg_pool(T* __restrict__ y, const T* __restrict__ x, Geometry g, i64 count,
                                                i64 divisor, int has_divisor, int windows, int threads) {
    Team team(threads);
    i64 plane = min(team.index, count - 1);
    Window window(g, windows, g.out.split(plane));
    x += plane * g.in.volume.value;
    Sum<T> sum = 0;
    window.for_inputs(g, team, [&](int offset, int) { sum += term(x[offset]); });
    sum = team.reduce(sum, Plus());
    if (team.index < count && team.lane == 0)
        y[team.index] = rounded<T>(divided(sum, has_divisor ? divisor : window.weight()));
}

// Calls `visit(output, weight)` for the windows that cover an input, along one axis.
template <class F>
DEVICE void for_covers(const Axis& axis, int windows, int input, int inputs, int outputs, F visit) {
    auto cover = [&](int output, int) { visit(output, span(axis, windows, output, inputs, outputs).weight); };
    if (windows != ADAPTIVE) return axis.for_readers(input, outputs, cover);
    int end = scaled_up(input + 1, outputs, inputs);
    for (int output = scaled_down(input, outputs, inputs); output < end; output++) cover(output, 0);
}

template <class T>
__global__ void __launch_bounds__(256, 2) avg_pool_backward(T* __restrict__ dx, const T* __restrict__ dy, Geometry g,
                                                            i64 count, i64 divisor, int has_divisor, int windows) {
    i64 index = thread_index(), plane = index;
    if (index >= count) return;
    Point p = g.in.split(plane);
    dy += plane * g.out.volume.value;
    if (windows == ADAPTIVE && g.out.volume.value == 1) {
        dx[index] = rounded<T>(divided(term(*dy), has_divisor ? divisor : g.in.volume.value));
        return;
    }
    Sum<T> sum = 0;
    for_covers(g.z, windows, p.z, g.in.depth, g.out.depth, [&](int z, i64 depth) {
        for_covers(g.y, windows, p.y, g.in.height.value, g.out.height.value, [&](int y, i64 height) {
            for_covers(g.x, windows, p.x, g.in.width.value, g.out.width.value, [&](int x, i64 width) {
                sum += divided(term(dy[g.out.offset(z, y, x)]), has_divisor ? divisor : depth * height * width);
            });
        });
    });
    dx[index] = rounded<T>(sum);
}
