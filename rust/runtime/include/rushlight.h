/* Runs models that rushlight.jit.trace recorded, with no Python. C99 or C++; link with -lrushlight_runtime.
 *
 * A function that can fail returns a status, and rushlight_last_error() says why. A model never changes once it is
 * loaded, so any number of threads may use it at once, until it is freed. */

#ifndef RUSHLIGHT_H
#define RUSHLIGHT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions may add values to each of the three lists below. */

typedef int32_t rushlight_status;
enum {
    RUSHLIGHT_OK = 0,
    RUSHLIGHT_INVALID_ARGUMENT = 1, /* a null pointer, or a tensor whose fields disagree */
    RUSHLIGHT_CANNOT_READ = 2,      /* the file is missing or unreadable */
    RUSHLIGHT_BAD_FILE = 3,         /* it is truncated, damaged, or no model */
    RUSHLIGHT_NEWER_FILE = 4,       /* it needs a later version of this library */
    RUSHLIGHT_NOT_FOUND = 5,        /* the model has no such weight, or no self-check */
    RUSHLIGHT_RUN_FAILED = 6,       /* the inputs do not fit the model, or the self-check failed */
    RUSHLIGHT_OUT_OF_MEMORY = 7,
    RUSHLIGHT_INTERNAL_ERROR = 8 /* a bug in rushlight */
};

typedef int32_t rushlight_dtype;
enum {
    RUSHLIGHT_BOOL = 1, /* one byte */
    RUSHLIGHT_UINT8 = 2,
    RUSHLIGHT_INT8 = 3,
    RUSHLIGHT_INT16 = 4,
    RUSHLIGHT_INT32 = 5,
    RUSHLIGHT_INT64 = 6,
    RUSHLIGHT_FLOAT16 = 7,
    RUSHLIGHT_BFLOAT16 = 8,
    RUSHLIGHT_FLOAT32 = 9,
    RUSHLIGHT_FLOAT64 = 10,
    RUSHLIGHT_UINT16 = 11,
    RUSHLIGHT_UINT32 = 12,
    RUSHLIGHT_UINT64 = 13,
    RUSHLIGHT_FLOAT8_E4M3FN = 14,
    RUSHLIGHT_FLOAT8_E5M2 = 15,
    RUSHLIGHT_FLOAT8_E4M3FNUZ = 16,
    RUSHLIGHT_FLOAT8_E5M2FNUZ = 17,
    RUSHLIGHT_FLOAT8_E8M0FNU = 18,
    RUSHLIGHT_COMPLEX32 = 19, /* a real part, and then an imaginary one */
    RUSHLIGHT_COMPLEX64 = 20,
    RUSHLIGHT_COMPLEX128 = 21
};

typedef int32_t rushlight_verdict;
enum {
    RUSHLIGHT_FAILED = 0,
    RUSHLIGHT_WITHIN_TOLERANCE = 1, /* as rounding on another processor leaves it */
    RUSHLIGHT_IDENTICAL = 2         /* every operation gave the same bits */
};

/* Describes an array, and owns nothing. Those that the library gives out last as long as their model or result. */
typedef struct rushlight_tensor {
    const char *name; /* UTF-8. It is ignored in a tensor that you pass in. */
    rushlight_dtype dtype;
    size_t rank;
    const size_t *shape; /* `rank` sizes */
    size_t count;        /* the number of elements: the product of the sizes */
    const void *data;    /* the elements, in row-major order with no gaps */
} rushlight_tensor;

typedef struct rushlight_model rushlight_model;
typedef struct rushlight_context rushlight_context;
typedef struct rushlight_result rushlight_result;

/* The library's version, such as "0.1.0". */
const char *rushlight_version(void);

/* Why this thread's latest failed call failed. Never NULL; valid until the next failure on this thread. */
const char *rushlight_last_error(void);

/* How many threads one run may use, the caller's included. By default, one a core. Results do not depend on it. */
rushlight_status rushlight_set_num_threads(size_t count);

/* Returns to the system the memory that is kept for the next run. */
void rushlight_empty_cache(void);

/* The size of one element in bytes, or 0 for an unknown dtype. */
size_t rushlight_dtype_size(rushlight_dtype dtype);

/* Converts the elements, of any dtype, into `values`, which has room for `capacity` of them. */
rushlight_status rushlight_tensor_to_floats(const rushlight_tensor *tensor, float *values, size_t capacity);

/* Both set `*model`, to NULL on failure. The bytes are copied. */
rushlight_status rushlight_model_load(const char *path, rushlight_model **model);
rushlight_status rushlight_model_load_bytes(const void *bytes, size_t size, rushlight_model **model);

/* NULL is allowed. The model's contexts and results stay valid. */
void rushlight_model_free(rushlight_model *model);

/* Each returns an array, and sets `*count` to its length unless `count` is NULL. Inputs and outputs have the shapes
 * that they were traced with, and no data. Weights have their values, which an optimised model must unpack: if memory
 * runs out for that, their array is empty. */
const rushlight_tensor *rushlight_model_inputs(const rushlight_model *model, size_t *count);
const rushlight_tensor *rushlight_model_outputs(const rushlight_model *model, size_t *count);
const rushlight_tensor *rushlight_model_weights(const rushlight_model *model, size_t *count);

/* 1 if the trace fixed this size of this input, and else 0. An operation may still refuse another size. */
int rushlight_model_size_is_fixed(const rushlight_model *model, size_t input, size_t dimension);

/* Finds a weight by its name in Python, such as "layers.0.bias". */
rushlight_status rushlight_model_weight(const rushlight_model *model, const char *name, const rushlight_tensor **weight);

/* Runs the model on a copy of `count` inputs, and sets `*result`, to NULL on failure. */
rushlight_status rushlight_model_run(const rushlight_model *model, const rushlight_tensor *inputs, size_t count,
                                     rushlight_result **result);

/* A context keeps, from run to run, the buffers that a model writes to, such as a cache of keys and values. They start
 * from the saved values. All other weights are shared with the model. It sets `*context`, to NULL on failure. */
rushlight_status rushlight_context_new(const rushlight_model *model, rushlight_context **context);

/* As rushlight_model_run, on the context's buffers. If a run fails, what it wrote before that stays. Different contexts
 * may run at once, and threads that share one take turns. */
rushlight_status rushlight_context_run(rushlight_context *context, const rushlight_tensor *inputs, size_t count,
                                       rushlight_result **result);

/* Gives the buffers their saved values again. */
rushlight_status rushlight_context_reset(rushlight_context *context);

/* NULL is allowed. The context's results stay valid. */
void rushlight_context_free(rushlight_context *context);

/* The outputs, with their values, in the order of rushlight_model_outputs. */
const rushlight_tensor *rushlight_result_outputs(const rushlight_result *result, size_t *count);

/* NULL is allowed. */
void rushlight_result_free(rushlight_result *result);

/* Runs the file's self-check. It returns RUSHLIGHT_OK only if the check passes, and RUSHLIGHT_RUN_FAILED if it does
 * not. `report` receives a few lines with the tolerance and the first operation that differs, cut to `capacity` bytes
 * with the final zero. `verdict` and `report` may each be NULL. */
rushlight_status rushlight_model_verify(const rushlight_model *model, rushlight_verdict *verdict, char *report,
                                        size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
