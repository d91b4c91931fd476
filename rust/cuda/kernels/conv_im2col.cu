// The steps around a convolution's GEMMs. A chunk is a run of the pixels of all images, which lie along the
// rows of a matrix. Rows are `pitch` long, a multiple of 8, so that tensor cores and vector stores can take them.
#include "spatial.cuh"

// Writes a row for each channel and tap, of `count` output pixels from `start` on, and zeros after them. It only moves
// bits, and each thread has four pixels.
template <class T>
__global__ void __launch_bounds__(256) unfold(T* __restrict__ columns, const T* __restrict__ x, Geometry g,
                                              int channels, int start, int count, int pitch) {
    int first = int(thread_index()) * 4;
    if (first >= pitch) return;
    Point corners[4];
    const T* images[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        i64 image = start + first + i;
        Point p = g.out.split(image);
        // A pixel past the chunk's end gets a depth that no tap brings inside.
        corners[i] = {first + i < count ? g.z.input(p.z, 0) : g.in.depth, g.y.input(p.y, 0), g.x.input(p.x, 0)};
        images[i] = x + image * channels * g.in.volume.value;
    }
    for (int channel = blockIdx.y; channel < channels; channel += gridDim.y) {
        T* target = columns + (i64)channel * g.taps() * pitch + first;
        i64 plane = (i64)channel * g.in.volume.value;
        for (int tz = 0; tz < g.z.kernel; tz++)
            for (int ty = 0; ty < g.y.kernel; ty++)
                for (int tx = 0; tx < g.x.kernel; tx++, target += pitch) {
                    Pack<T, 4> pack;
#pragma unroll
                    for (int i = 0; i < 4; i++) {
                        int iz = corners[i].z + tz * int(g.z.dilation.value);
                        int iy = corners[i].y + ty * int(g.y.dilation.value);
                        int ix = corners[i].x + tx * int(g.x.dilation.value);
                        pack[i] = g.in.holds(iz, iy, ix) ? images[i][plane + g.in.offset(iz, iy, ix)] : T(0);
                    }
                    *(Pack<T, 4>*)target = pack;
                }
    }
}

// The transpose of `unfold` for a chunk of whole images, in which each input gathers its own terms. The rows are those
// of a `slice` of the channels of each group, and `dx` is at the first of them.
template <class T>
__global__ void __launch_bounds__(256) fold(T* __restrict__ dx, const Wide<T>* __restrict__ columns, Geometry g,
                                            int groups, int group_size, Size slice, i64 inputs, int pitch) {
    i64 image = thread_index();
    if (image >= inputs) return;
    Point p = g.in.split(image);
    dx += image * groups * group_size * g.in.volume.value + g.in.offset(p.z, p.y, p.x);
    for (u32 row = blockIdx.y; row < groups * slice.value; row += gridDim.y) {
        const Wide<T>* terms = columns + (i64)row * g.taps() * pitch + image * g.out.volume.value;
        Wide<T> sum = 0;
        g.for_readers(p, [&](int output, int tap) { sum += terms[(i64)tap * pitch + output]; });
        u32 group = slice.quotient(row), channel = group * group_size + row - group * slice.value;
        dx[(i64)channel * g.in.volume.value] = narrow<T>(sum);
    }
}

// Moves a chunk's results, which have a row for each channel, into the images, and adds the bias.
template <class T>
__global__ void __launch_bounds__(256)
    place(T* __restrict__ y, const Wide<T>* __restrict__ results, const T* __restrict__ bias, Size volume,
          int channels, int start, int count, int pitch) {
    int at = int(thread_index());
    if (at >= count) return;
    u32 image = volume.quotient(start + at);
    y += (i64)image * channels * volume.value + (start + at - image * volume.value);
#pragma unroll 4
    for (int channel = blockIdx.y; channel < channels; channel += gridDim.y) {
        Wide<T> value = results[(i64)channel * pitch + at];
        y[(i64)channel * volume.value] = narrow<T>(bias ? value + widen(bias[channel]) : value);
    }
}
