#include "common.cuh"

// One thread reports the fault if the flag is set.
__global__ void forbid(const b8* flag, Faults* faults, Fault kind, i64 message) {
    if (widen(*flag)) report(faults, kind, message);
}
