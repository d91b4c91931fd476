// Sampling images and volumes at the points of a grid. A tap is cheap beside its load, so each use finds it anew.
#include "common.cuh"

// In the order of `Interpolation` and `Outside` in the base crate.
enum Interpolation { NEAREST, LINEAR, CUBIC };
enum Outside { ZEROS, BORDER, REFLECTION };

// The first axis is the last dimension. The numbers are those that `GridSpec` gives.
struct Axis {
    i64 size, stride;
    double scale, shift, edge, span;
};

struct Images {
    Axis axes[3];
    i64 sample_stride, channel_stride, channels, points;
    int rank, interpolation, outside, taps;
};

// Moves a position into the image if the spec says so, and answers its derivative. NaN goes to the first pixel.
template <class T> DEVICE T bring_inside(T& position, const Axis& axis, int outside) {
    T slope = 1, last = T(axis.size - 1), edge = T(axis.edge), span = T(axis.span);
    if (outside == ZEROS) return slope;
    if (outside == REFLECTION) {
        T phase = fmod(fabs(position - edge), 2 * span);
        slope = (position < edge) == (phase > span) ? 1 : -1;
        position = (phase > span ? 2 * span - phase : phase) + edge;
    }
    if (position > 0 && position < last) return slope;
    position = position > 0 ? last : 0;
    return 0;
}

// `slopes` are the weight's derivatives by each position, and `factors` the positions' by their coordinates.
template <class T> struct Tap {
    i64 offset;
    bool inside;
    T weight, slopes[3], factors[3];
};

template <class T> DEVICE Tap<T> find_tap(const T* coordinates, int tap, const Images& images) {
    Tap<T> found{0, true, 1, {1, 1, 1}, {0, 0, 0}};
    int bits = images.interpolation;
#pragma unroll
    for (int a = 0; a < 3; a++) {
        if (a >= images.rank) continue;
        const Axis& axis = images.axes[a];
        int part = tap >> (bits * a) & ((1 << bits) - 1);
        T position = (coordinates[a] + 1) * T(axis.scale) + T(axis.shift);
        found.factors[a] = T(axis.scale) * (bits == CUBIC ? T(1) : bring_inside(position, axis, images.outside));
        T pixel = floor(position), past = position - pixel, weight = part ? past : 1 - past, slope = part ? 1 : -1;
        if (bits == NEAREST) {
            pixel = rint(position), weight = 1, found.factors[a] = 0;
        } else if (bits == LINEAR) {
            pixel += part;
        } else {
            T d = fabs(past - (part - 1));
            bool far = part == 0 || part == 3;
            weight = far ? ((T(-0.75) * d + T(3.75)) * d - 6) * d + 3 : (T(1.25) * d - T(2.25)) * d * d + 1;
            slope = (far ? (T(-2.25) * d + T(7.5)) * d - 6 : (T(3.75) * d - T(4.5)) * d) * (part < 2 ? 1 : -1);
            pixel += part - 1;
            bring_inside(pixel, axis, images.outside);
        }
        bool inside = pixel >= 0 && pixel < T(axis.size);
        found.inside &= inside;
        if (inside) found.offset += (i64(pixel) < axis.size ? i64(pixel) : axis.size - 1) * axis.stride;
        found.weight *= weight;
#pragma unroll
        for (int other = 0; other < 3; other++) found.slopes[other] *= other == a ? slope : weight;
    }
    return found;
}

// A thread has one output.
template <class T> __global__ void grid_sample(T* y, const T* x, const T* grid, i64 total, Images images) {
    for (i64 i = thread_index(); i < total; i += thread_count()) {
        i64 point = i % images.points, channel = i / images.points % images.channels;
        i64 sample = i / images.points / images.channels;
        const T* plane = x + sample * images.sample_stride + channel * images.channel_stride;
        T sum = 0;
#pragma unroll 1
        for (int tap = 0; tap < images.taps; tap++) {
            Tap<T> found = find_tap(grid + (sample * images.points + point) * images.rank, tap, images);
            sum += (found.inside ? plane[found.offset] : T(0)) * found.weight;
        }
        y[i] = sum;
    }
}

// A thread has one point.
template <class T>
__global__ void grid_gradient(T* dgrid, const T* dy, const T* x, const T* grid, i64 total, Images images) {
    for (i64 i = thread_index(); i < total; i += thread_count()) {
        i64 sample = i / images.points;
        const T* grads = dy + sample * images.channels * images.points + i % images.points;
        T sums[3] = {};
#pragma unroll 1
        for (int tap = 0; tap < images.taps; tap++) {
            Tap<T> found = find_tap(grid + i * images.rank, tap, images);
            T dot = 0;
#pragma unroll 1
            for (i64 channel = 0; channel < images.channels; channel++) {
                i64 offset = sample * images.sample_stride + channel * images.channel_stride + found.offset;
                dot += grads[channel * images.points] * (found.inside ? x[offset] : T(0));
            }
#pragma unroll
            for (int a = 0; a < 3; a++)
                if (found.factors[a] != 0) sums[a] += dot * found.slopes[a] * found.factors[a];
        }
#pragma unroll
        for (int a = 0; a < 3; a++)
            if (a < images.rank) dgrid[i * images.rank + a] = sums[a];
    }
}

// What `count` points from the `first` add to the input's gradient, for a scatter: `places[n, taps * count]` and
// `terms[n, c, taps * count]`. The taps outside add 0, at places that are spread over the `volume`.
template <class T>
__global__ void grid_terms(i64* places, T* terms, const T* dy, const T* grid, i64 total, i64 first, i64 count,
                           i64 volume, Images images) {
    for (i64 i = thread_index(); i < total; i += thread_count()) {
        i64 length = count * images.taps, sample = i / length, at = i % length, point = first + at % count;
        Tap<T> found = find_tap(grid + (sample * images.points + point) * images.rank, int(at / count), images);
        places[i] = found.inside ? found.offset : at % volume;
#pragma unroll 1
        for (i64 plane = sample * images.channels; plane < (sample + 1) * images.channels; plane++)
            terms[plane * length + at] = found.inside ? dy[plane * images.points + point] * found.weight : T(0);
    }
}
