// The geometry of convolution and pooling. Coordinates and offsets within a plane fit in an int: the host checks.
#pragma once
#include "size.cuh"

struct Point {
    int z, y, x;
};

// The sizes of a plane, outermost first.
struct Extent {
    Size volume, height, width;
    int depth;

    DEVICE Point point(u32 offset) const {
        u32 line = width.quotient(offset), z = height.quotient(line);
        return {int(z), int(line - z * height.value), int(offset - line * width.value)};
    }

    // Splits a position among many planes, and leaves the plane's number in `index`.
    DEVICE Point split(i64& index) const {
        i64 plane = volume.wide_quotient(index);
        u32 offset = u32(index - plane * volume.value);
        index = plane;
        return point(offset);
    }

    DEVICE bool holds(int z, int y, int x) const {
        return u32(z) < u32(depth) && u32(y) < height.value && u32(x) < width.value;
    }

    DEVICE int offset(int z, int y, int x) const { return (z * height.value + y) * width.value + x; }
};

// Output `o` reads input `o * stride + tap * dilation - padding`.
struct Axis {
    Size stride, dilation;
    int kernel, padding;

    DEVICE int input(int output, int tap) const {
        return output * int(stride.value) + tap * int(dilation.value) - padding;
    }

    // Calls `visit(output, tap)` for each of `outputs` that reads this input, in rising order of outputs.
    template <class F> DEVICE void for_readers(int input, int outputs, F visit) const {
        int place = input + padding, before = place - (kernel - 1) * int(dilation.value);
        int last = min(outputs - 1, int(stride.quotient(place)));
        for (int output = before > 0 ? stride.quotient(before - 1) + 1 : 0; output <= last; output++) {
            u32 distance = place - output * stride.value, tap = dilation.quotient(distance);
            if (tap * dilation.value == distance) visit(output, int(tap));
        }
    }
};

struct Geometry {
    Extent in, out;
    Axis z, y, x;

    DEVICE int taps() const { return z.kernel * y.kernel * x.kernel; }

    // Calls `visit(output offset, tap)` for each output that reads the input at `p`.
    template <class F> DEVICE void for_readers(Point p, F visit) const {
        z.for_readers(p.z, out.depth, [&](int oz, int tz) {
            y.for_readers(p.y, out.height.value, [&](int oy, int ty) {
                x.for_readers(p.x, out.width.value, [&](int ox, int tx) {
                    visit(out.offset(oz, oy, ox), (tz * y.kernel + ty) * x.kernel + tx);
                });
            });
        });
    }
};
