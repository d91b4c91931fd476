//! The CPU back end: an allocator, a thread pool, a SIMD layer, and kernels by family.
