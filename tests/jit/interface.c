/* Exercises every function of the C library. It is also compiled as C++.
 * Arguments: a model that gives (x @ weight.T + bias, x > 0 transposed) for x of two columns; that model without a
 * self-check; with a self-check that fails; from a newer version; and a model that adds
 * its input to a buffer of two ones, and gives that. */

#include <pthread.h>
#include <rushlight.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(holds)                                                                            \
    if (!(holds)) {                                                                              \
        fprintf(stderr, "line %d: %s (last error: %s)\n", __LINE__, #holds, rushlight_last_error()); \
        exit(1);                                                                                 \
    }
#define OK(call) EXPECT((call) == RUSHLIGHT_OK)
#define FAILS(call, status, words) EXPECT((call) == (status) && strstr(rushlight_last_error(), words))

enum { THREADS = 4, ROWS = 40000 }; /* enough rows for the helper threads to join in */

static rushlight_model *model;

static void *run_many(void *number) {
    size_t id = (size_t)number, rows = ROWS + id, shape[] = {rows, 2};
    float *x = (float *)malloc(rows * 2 * sizeof(float));
    for (size_t i = 0; i < rows * 2; i++) x[i] = (float)(i + id);
    rushlight_tensor input = {NULL, RUSHLIGHT_FLOAT32, 2, shape, rows * 2, x};
    char name[] = {'w', (char)('0' + id), 0};
    const rushlight_tensor *weight;
    EXPECT(!*rushlight_last_error());
    FAILS(rushlight_model_weight(model, name, &weight), RUSHLIGHT_NOT_FOUND, name);
    for (int round = 0; round < 5; round++) {
        rushlight_result *result;
        OK(rushlight_model_run(model, &input, 1, &result));
        const float *y = (const float *)rushlight_result_outputs(result, NULL)->data;
        for (size_t row = 0; row < rows; row++) EXPECT(y[row] == x[2 * row] + 2 * x[2 * row + 1] + 0.5f);
        rushlight_result_free(result);
    }
    EXPECT(strstr(rushlight_last_error(), name));
    free(x);
    return NULL;
}

static void check_loading(const char *path, const char *newer) {
    static char bytes[1 << 16];
    FILE *file = fopen(path, "rb");
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    rushlight_model *none = (rushlight_model *)bytes;
    FAILS(rushlight_model_load("no/such.rlm", &none), RUSHLIGHT_CANNOT_READ, "no/such.rlm");
    EXPECT(!none);
    FAILS(rushlight_model_load(newer, &none), RUSHLIGHT_NEWER_FILE, "newer");
    FAILS(rushlight_model_load(NULL, &none), RUSHLIGHT_INVALID_ARGUMENT, "path");
    FAILS(rushlight_model_load(path, NULL), RUSHLIGHT_INVALID_ARGUMENT, "model");
    FAILS(rushlight_model_load_bytes(NULL, 5, &none), RUSHLIGHT_INVALID_ARGUMENT, "bytes");
    for (size_t length = 0; length < size; length += 13) {
        FAILS(rushlight_model_load_bytes(bytes, length, &none), RUSHLIGHT_BAD_FILE, "truncated");
    }
    bytes[size / 2] ^= 1;
    FAILS(rushlight_model_load_bytes(bytes, size, &none), RUSHLIGHT_BAD_FILE, "damaged");
    bytes[size / 2] ^= 1;
    OK(rushlight_model_load_bytes(bytes, size, &model));
    memset(bytes, 0, size);
}

static void check_lists(void) {
    size_t count;
    const rushlight_tensor *list = rushlight_model_inputs(model, &count), *weight;
    EXPECT(count == 1 && !strcmp(list->name, "x") && list->rank == 2 && list->shape[0] == 3 && !list->data);
    EXPECT(!rushlight_model_size_is_fixed(model, 0, 0) && rushlight_model_size_is_fixed(model, 0, 1));
    EXPECT(!rushlight_model_size_is_fixed(model, 7, 7) && !rushlight_model_size_is_fixed(NULL, 0, 0));
    list = rushlight_model_outputs(model, &count);
    EXPECT(count == 2 && list[0].dtype == RUSHLIGHT_FLOAT32 && list[1].dtype == RUSHLIGHT_BOOL);
    list = rushlight_model_weights(model, &count);
    OK(rushlight_model_weight(model, "bias", &weight));
    EXPECT(count == 2 && weight->data == list[1].data && *(const float *)weight->data == 0.5f);
    EXPECT(!rushlight_model_weights(NULL, &count) && count == 0);

    float values[2];
    FAILS(rushlight_tensor_to_floats(list, values, 1), RUSHLIGHT_INVALID_ARGUMENT, "capacity");
    FAILS(rushlight_tensor_to_floats(list, NULL, 2), RUSHLIGHT_INVALID_ARGUMENT, "values");
    uint16_t halves[] = {0x3FC0, 0xC000};
    size_t two = 2;
    rushlight_tensor brain = {NULL, RUSHLIGHT_BFLOAT16, 1, &two, 2, halves};
    OK(rushlight_tensor_to_floats(&brain, values, 2));
    EXPECT(values[0] == 1.5f && values[1] == -2);
    EXPECT(rushlight_dtype_size(RUSHLIGHT_INT64) == 8 && rushlight_dtype_size(0) == 0);
}

static void check_bad_runs(void) {
    float x[6] = {0};
    size_t shape[] = {3, 2}, wide[] = {2, 3}, huge[] = {SIZE_MAX / 2 + 1, 2};
    struct {
        rushlight_tensor input;
        rushlight_status status;
        const char *words;
    } cases[] = {
        {{NULL, 0, 2, shape, 6, x}, RUSHLIGHT_INVALID_ARGUMENT, "dtype"},
        {{NULL, RUSHLIGHT_FLOAT32, 2, shape, 5, x}, RUSHLIGHT_INVALID_ARGUMENT, "count"},
        {{NULL, RUSHLIGHT_FLOAT32, 2, huge, 0, x}, RUSHLIGHT_INVALID_ARGUMENT, "count"},
        {{NULL, RUSHLIGHT_FLOAT32, 1, huge, huge[0], x}, RUSHLIGHT_INVALID_ARGUMENT, "data"},
        {{NULL, RUSHLIGHT_FLOAT32, 999, shape, 6, x}, RUSHLIGHT_INVALID_ARGUMENT, "dimensions"},
        {{NULL, RUSHLIGHT_FLOAT32, 2, NULL, 6, x}, RUSHLIGHT_INVALID_ARGUMENT, "shape"},
        {{NULL, RUSHLIGHT_FLOAT32, 2, shape, 6, NULL}, RUSHLIGHT_INVALID_ARGUMENT, "data"},
        {{NULL, RUSHLIGHT_INT32, 2, shape, 6, x}, RUSHLIGHT_RUN_FAILED, "float32"},
        {{NULL, RUSHLIGHT_FLOAT32, 2, wide, 6, x}, RUSHLIGHT_RUN_FAILED, "'x'"},
    };
    rushlight_result *result;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        result = (rushlight_result *)x;
        FAILS(rushlight_model_run(model, &cases[i].input, 1, &result), cases[i].status, cases[i].words);
        EXPECT(!result);
    }
    FAILS(rushlight_model_run(model, NULL, 0, &result), RUSHLIGHT_RUN_FAILED, "takes 1");
    FAILS(rushlight_model_run(model, NULL, 1, &result), RUSHLIGHT_INVALID_ARGUMENT, "inputs");
    FAILS(rushlight_model_run(NULL, NULL, 1, &result), RUSHLIGHT_INVALID_ARGUMENT, "model");
    FAILS(rushlight_set_num_threads(0), RUSHLIGHT_INVALID_ARGUMENT, "threads");
}

static void check_verifying(const char *unchecked, const char *wrong) {
    rushlight_verdict verdict;
    char report[6];
    OK(rushlight_model_verify(model, &verdict, report, sizeof report));
    EXPECT(verdict == RUSHLIGHT_IDENTICAL && !strcmp(report, "ident"));
    rushlight_model *other;
    OK(rushlight_model_load(unchecked, &other));
    FAILS(rushlight_model_verify(other, NULL, NULL, 9), RUSHLIGHT_NOT_FOUND, "self-check");
    rushlight_model_free(other);
    OK(rushlight_model_load(wrong, &other));
    FAILS(rushlight_model_verify(other, &verdict, report, 0), RUSHLIGHT_RUN_FAILED, "linear");
    EXPECT(verdict == RUSHLIGHT_FAILED);
    rushlight_model_free(other);
}

/* The first of the sums, after adding `number` to both. */
static float add(rushlight_context *context, float number) {
    float x[] = {number, number};
    size_t two = 2;
    rushlight_tensor input = {NULL, RUSHLIGHT_FLOAT32, 1, &two, 2, x};
    rushlight_result *result;
    OK(rushlight_context_run(context, &input, 1, &result));
    float sum = *(const float *)rushlight_result_outputs(result, NULL)->data;
    rushlight_result_free(result);
    return sum;
}

static void *add_many(void *context) {
    for (int round = 0; round < 100; round++) add((rushlight_context *)context, 1);
    return NULL;
}

static void check_contexts(const char *path) {
    rushlight_model *summing;
    rushlight_context *first, *second, *none;
    rushlight_result *result;
    const rushlight_tensor *weight;
    OK(rushlight_model_load(path, &summing));
    OK(rushlight_context_new(summing, &first));
    EXPECT(add(first, 2) == 3 && add(first, 4) == 7);
    OK(rushlight_context_new(summing, &second));
    OK(rushlight_model_weight(summing, "total", &weight));
    EXPECT(add(second, 10) == 11 && *(const float *)weight->data == 1);
    FAILS(rushlight_context_new(summing, NULL), RUSHLIGHT_INVALID_ARGUMENT, "context");
    rushlight_model_free(summing);

    FAILS(rushlight_context_run(first, NULL, 0, &result), RUSHLIGHT_RUN_FAILED, "takes 1");
    EXPECT(!result && add(first, 1) == 8);
    OK(rushlight_context_reset(first));
    pthread_t threads[THREADS];
    for (size_t id = 0; id < THREADS; id++) EXPECT(!pthread_create(threads + id, NULL, add_many, id ? first : second));
    for (size_t id = 0; id < THREADS; id++) pthread_join(threads[id], NULL);
    EXPECT(add(first, 0) == 1 + 100 * (THREADS - 1) && add(second, 0) == 111);

    FAILS(rushlight_context_new(NULL, &none), RUSHLIGHT_INVALID_ARGUMENT, "model");
    FAILS(rushlight_context_run(none, NULL, 0, &result), RUSHLIGHT_INVALID_ARGUMENT, "context");
    FAILS(rushlight_context_reset(NULL), RUSHLIGHT_INVALID_ARGUMENT, "context");
    rushlight_context_free(first);
    rushlight_context_free(second);
    rushlight_context_free(NULL);
}

int main(int argc, char **argv) {
    EXPECT(argc == 6);
    check_contexts(argv[5]);
    check_loading(argv[1], argv[4]);
    check_lists();
    check_bad_runs();
    check_verifying(argv[2], argv[3]);

    pthread_t threads[THREADS];
    OK(rushlight_set_num_threads(2));
    for (size_t id = 0; id < THREADS; id++) EXPECT(!pthread_create(threads + id, NULL, run_many, (void *)id));
    for (size_t id = 0; id < THREADS; id++) pthread_join(threads[id], NULL);

    /* The input may be unaligned, an output is made contiguous, and a result outlives its model. */
    float x[] = {1, -1, 2, 3};
    char shifted[sizeof x + 1];
    memcpy(shifted + 1, x, sizeof x);
    size_t shape[] = {2, 2}, count;
    rushlight_tensor input = {NULL, RUSHLIGHT_FLOAT32, 2, shape, 4, shifted + 1};
    rushlight_result *result;
    OK(rushlight_model_run(model, &input, 1, &result));
    rushlight_model_free(model);
    rushlight_empty_cache();
    const rushlight_tensor *outputs = rushlight_result_outputs(result, &count);
    EXPECT(count == 2 && *outputs[1].name && !memcmp(outputs[1].data, "\1\1\0\1", 4));
    rushlight_result_free(result);
    rushlight_result_free(NULL);
    rushlight_model_free(NULL);
    puts(rushlight_version());
    return 0;
}
