// Convolution without GEMMs: for depthwise layers and other narrow groups, and for integers.
#include "spatial.cuh"
#include "teams.cuh"

// The channels on both sides, in all and in each group.
struct Channels {
    Size in, out, group_in, group_out;
};

// A thread for each output. `SIDE` is that of a square, flat kernel whose loops are unrolled, or 0 for any kernel.
template <class T, int SIDE>
__global__ void __launch_bounds__(256) conv(T* __restrict__ y, const T* __restrict__ x, const T* __restrict__ weight,
                                            const T* __restrict__ bias, Geometry g, Channels channels, i64 count) {
    i64 index = thread_index(), plane = index;
    if (index >= count) return;
    Point p = g.out.split(plane);
    i64 image = channels.out.wide_quotient(plane);
    u32 output = u32(plane - image * channels.out.value), terms = channels.group_in.value;
    x += (image * channels.in.value + channels.group_out.quotient(output) * terms) * g.in.volume.value;
    weight += (i64)output * terms * g.taps();
    const int depth = SIDE ? 1 : g.z.kernel, height = SIDE ? SIDE : g.y.kernel, width = SIDE ? SIDE : g.x.kernel;
    Sum<T> sum = bias ? term(bias[output]) : Sum<T>(0);
    for (u32 channel = 0; channel < terms; channel++, x += g.in.volume.value)
        for (int tz = 0; tz < depth; tz++)
#pragma unroll(SIDE ? SIDE : 1)
            for (int ty = 0; ty < height; ty++)
#pragma unroll(SIDE ? SIDE : 4)
                for (int tx = 0; tx < width; tx++, weight++) {
                    int iz = g.z.input(p.z, tz), iy = g.y.input(p.y, ty), ix = g.x.input(p.x, tx);
                    sum += (g.in.holds(iz, iy, ix) ? term(x[g.in.offset(iz, iy, ix)]) : Sum<T>(0)) * term(*weight);
                }
    y[index] = rounded<T>(sum);
}

// A thread for each input. With a `SIDE`, the strides are 1 too, so that every tap has a reader.
template <class T, int SIDE>
__global__ void __launch_bounds__(256, 2)
    conv_input_grad(T* __restrict__ dx, const T* __restrict__ dy, const T* __restrict__ weight, Geometry g,
                    Channels channels, i64 count) {
    i64 index = thread_index(), plane = index;
    if (index >= count) return;
    Point p = g.in.split(plane);
    i64 image = channels.in.wide_quotient(plane), filter = (i64)channels.group_in.value * g.taps();
    u32 input = u32(plane - image * channels.in.value), group = channels.group_in.quotient(input);
    u32 terms = channels.group_out.value;
    dy += (image * channels.out.value + group * terms) * g.out.volume.value;
    weight += group * terms * filter + (i64)(input - group * channels.group_in.value) * g.taps();
    Sum<T> sum = 0;
    for (u32 channel = 0; channel < terms; channel++, dy += g.out.volume.value, weight += filter) {
        if constexpr (SIDE > 0) {
#pragma unroll
            for (int tap = 0; tap < SIDE * SIDE; tap++) {
                int oz = p.z - g.z.input(0, 0);
                int oy = p.y - g.y.input(0, tap / SIDE), ox = p.x - g.x.input(0, tap % SIDE);
                if (g.out.holds(oz, oy, ox)) sum += term(dy[g.out.offset(oz, oy, ox)]) * term(weight[tap]);
            }
        } else {
            g.for_readers(p, [&](int output, int tap) { sum += term(dy[output]) * term(weight[tap]); });
        }
    }
    dx[index] = rounded<T>(sum);
}

// The taps whose sums a thread keeps in registers: all of a 3×3 kernel.
constexpr int TAPS = 9;

// A team takes `TAPS` taps of one pair of channels, over a `band` of the pixels of all images. `sums` has the weight's
// shape for each `blockIdx.y`.
template <class T>
__global__ void __launch_bounds__(256)
    conv_weight_grad(Sum<T>* __restrict__ sums, const T* __restrict__ dy, const T* __restrict__ x, Geometry g,
                     Channels channels, i64 pixels, i64 band, int threads) {
    Team team(threads);
    int taps = g.taps(), runs = (taps + TAPS - 1) / TAPS;
    i64 pair = team.index / runs, pairs = (i64)channels.out.value * channels.group_in.value;
    int first_tap = int(team.index - pair * runs) * TAPS;
    u32 output = u32(channels.group_in.wide_quotient(pair));
    i64 input = pair - ((i64)output - channels.group_out.quotient(output)) * channels.group_in.value;
    Point reach[TAPS];
    Sum<T> totals[TAPS];
#pragma unroll
    for (int i = 0; i < TAPS; i++) {
        int tap = min(first_tap + i, taps - 1), line = tap / g.x.kernel;
        reach[i] = {g.z.input(0, line / g.y.kernel), g.y.input(0, line % g.y.kernel), g.x.input(0, tap % g.x.kernel)};
        totals[i] = 0;
    }
    i64 end = pair < pairs ? min(pixels, (blockIdx.y + 1) * band) : 0;
    for (i64 pixel = blockIdx.y * band + team.lane; pixel < end; pixel += team.size) {
        i64 image = pixel;
        Point p = g.out.split(image);
        const T* plane = x + (image * channels.in.value + input) * g.in.volume.value;
        Sum<T> gradient = term(dy[pixel + (image * (channels.out.value - 1) + output) * g.out.volume.value]);
#pragma unroll
        for (int i = 0; i < TAPS; i++) {
            int iz = p.z * int(g.z.stride.value) + reach[i].z, iy = p.y * int(g.y.stride.value) + reach[i].y;
            int ix = p.x * int(g.x.stride.value) + reach[i].x;
            if (g.in.holds(iz, iy, ix)) totals[i] += gradient * term(plane[g.in.offset(iz, iy, ix)]);
        }
    }
#pragma unroll
    for (int i = 0; i < TAPS; i++) {
        if (i >= taps) break;
        Sum<T> total = team.reduce(totals[i], Plus());
        if (team.lane == 0 && pair < pairs && first_tap + i < taps)
            sums[(blockIdx.y * pairs + pair) * taps + first_tap + i] = total;
    }
}
