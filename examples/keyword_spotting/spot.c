/* Prints a traced model's first weight, and its scores for each clip in a file of raw features. */

#include <rushlight.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void need(int holds, const char *complaint) {
    if (!holds) {
        fprintf(stderr, "spot: %s\n", complaint);
        exit(1);
    }
}

static void check(rushlight_status status) {
    if (status != RUSHLIGHT_OK) need(0, rushlight_last_error());
}

/* A line for each entry of the first dimension. Nine digits tell any two floats apart. */
static void print(const rushlight_tensor *tensor) {
    size_t line = tensor->rank && tensor->count ? tensor->count / tensor->shape[0] : 1;
    float *values = malloc(tensor->count * sizeof *values);
    check(rushlight_tensor_to_floats(tensor, values, tensor->count));
    printf("# %s\n", tensor->name);
    for (size_t i = 0; i < tensor->count; i++) printf("%.9g%c", values[i], (i + 1) % line ? ' ' : '\n');
    free(values);
}

static void *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    need(file && fseek(file, 0, SEEK_END) == 0 && ftell(file) > 0, "cannot read the features");
    *size = (size_t)ftell(file);
    rewind(file);
    void *bytes = malloc(*size);
    need(bytes && fread(bytes, 1, *size, file) == *size, "cannot read the features");
    fclose(file);
    return bytes;
}

int main(int argc, char **argv) {
    need(argc == 3, "usage: spot MODEL.rlm FEATURES.raw");
    check(rushlight_set_num_threads(1)); /* a listener that is always on leaves the other cores asleep */

    rushlight_model *model;
    char report[256];
    check(rushlight_model_load(argv[1], &model));
    check(rushlight_model_verify(model, NULL, report, sizeof report));
    fprintf(stderr, "self-check: %s\n", report);

    size_t weights, inputs, size, shape[64];
    const rushlight_tensor *weight = rushlight_model_weights(model, &weights);
    const rushlight_tensor *traced = rushlight_model_inputs(model, &inputs);
    need(weights && inputs == 1 && traced->rank && traced->count, "the model must have weights, and take one batch");
    print(weight);

    /* The input is like the traced one, with as many clips as the file holds. */
    void *features = read_file(argv[2], &size);
    size_t clip = traced->count / traced->shape[0], clip_bytes = clip * rushlight_dtype_size(traced->dtype);
    need(size % clip_bytes == 0, "the features are no whole number of clips");
    memcpy(shape, traced->shape, traced->rank * sizeof *shape);
    shape[0] = size / clip_bytes;
    rushlight_tensor input = {NULL, traced->dtype, traced->rank, shape, shape[0] * clip, features};

    rushlight_result *result;
    check(rushlight_model_run(model, &input, 1, &result));
    print(rushlight_result_outputs(result, NULL));

    rushlight_result_free(result);
    free(features);
    rushlight_model_free(model);
    return 0;
}
