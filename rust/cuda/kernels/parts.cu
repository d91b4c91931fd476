// The last step of a sum that several blocks have shared.
#include "teams.cuh"

// Adds the `count` rows of `parts`, in a fixed order.
template <class T> __global__ void __launch_bounds__(512) add_parts(T* y, const Sum<T>* parts, i64 n, int count) {
    i64 column = thread_index();
    Sum<T> sum = 0;
    for (int part = threadIdx.y; part < count && column < n; part += blockDim.y) sum += parts[part * n + column];
    sum = reduce_column(sum, Plus());
    if (column < n && threadIdx.y == 0) y[column] = rounded<T>(sum);
}
