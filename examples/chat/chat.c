/* Streams a language model's answer to a prompt. With none, each line of the input is a turn of one conversation. */

#define _POSIX_C_SOURCE 200809L

#include <rushlight.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer.h"

typedef struct {
    rushlight_context *context;
    tokenizer words;
    const char *opening, *before_answer, *before_question;
    int64_t end;  /* the token that ends an answer */
    long longest; /* an answer stops after this many tokens */
    int has_begun;
} conversation;

static int complain(const char *complaint) {
    fprintf(stderr, "chat: %s\n", complaint);
    return 0;
}

static void need(int holds, const char *complaint) {
    if (!holds) exit(!complain(complaint));
}

static void check(rushlight_status status) {
    if (status != RUSHLIGHT_OK) need(0, rushlight_last_error());
}

static const void *table(const rushlight_model *model, const char *name, rushlight_dtype dtype) {
    const rushlight_tensor *found;
    check(rushlight_model_weight(model, name, &found));
    int is_whole = found->count && (dtype != RUSHLIGHT_UINT8 || memchr(found->data, 0, found->count));
    need(found->dtype == dtype && is_whole, "the model's template is not as export.py writes it");
    return found->data;
}

/* Adds tokens to the conversation, and sets `*best` to the likeliest next one. Returns 0 if they do not fit. */
static int feed(conversation *self, const int64_t *tokens, size_t count, int64_t *best) {
    size_t shape[] = {1, count};
    rushlight_tensor input = {NULL, RUSHLIGHT_INT64, 2, shape, count, tokens};
    rushlight_result *result;
    if (rushlight_context_run(self->context, &input, 1, &result)) return complain(rushlight_last_error());
    const rushlight_tensor *output = rushlight_result_outputs(result, NULL);
    need(output->dtype == RUSHLIGHT_FLOAT32, "the model's scores must be float32");
    const float *scores = output->data;
    *best = 0;
    for (size_t token = 1; token < output->count; token++) {
        if (scores[token] > scores[*best]) *best = (int64_t)token;
    }
    rushlight_result_free(result);
    return 1;
}

static int ask(conversation *self, const char *question, int64_t *best) {
    const char *before = self->has_begun ? self->before_question : self->opening;
    size_t size = strlen(before) + strlen(question) + strlen(self->before_answer);
    char *text = malloc(size + 1);
    int64_t *tokens = malloc((size + 1) * sizeof *tokens);
    need(text && tokens, "there is no memory for the prompt");
    strcat(strcat(strcpy(text, before), question), self->before_answer);
    ptrdiff_t count = tokenizer_encode(&self->words, text, size, tokens);
    int was_read = count < 0 ? complain("the prompt is not UTF-8") : feed(self, tokens, (size_t)count, best);
    free(text);
    free(tokens);
    self->has_begun |= was_read;
    return was_read;
}

static int answer(conversation *self, const char *question) {
    int64_t token;
    if (!ask(self, question, &token)) return 0;
    int fits = 1;
    for (long count = 0; fits && token != self->end && count < self->longest; count++) {
        size_t size;
        const char *spelling = tokenizer_spelling(&self->words, token, &size);
        need(fwrite(spelling, 1, size, stdout) == size && !fflush(stdout), "cannot write the answer");
        fits = feed(self, &token, 1, &token);
    }
    putchar('\n');
    fflush(stdout);
    if (!fits) {
        complain("the cache is full, so the conversation is forgotten");
        check(rushlight_context_reset(self->context));
        self->has_begun = 0;
    }
    return fits;
}

int main(int argc, char **argv) {
    const char *usage = "usage: chat [-n MOST_TOKENS] MODEL.rlm [PROMPT]";
    conversation self = {.longest = 512};
    if (argc > 2 && !strcmp(argv[1], "-n")) {
        char *rest;
        self.longest = strtol(argv[2], &rest, 10);
        need(self.longest > 0 && !*rest, usage);
        argc -= 2, argv += 2;
    }
    need(argc == 2 || argc == 3, usage);

    rushlight_model *model;
    check(rushlight_model_load(argv[1], &model));
    need(tokenizer_open(&self.words, model), "the model has no tokenizer: make it with export.py");
    self.opening = table(model, "template_opening", RUSHLIGHT_UINT8);
    self.before_answer = table(model, "template_before_answer", RUSHLIGHT_UINT8);
    self.before_question = table(model, "template_before_question", RUSHLIGHT_UINT8);
    self.end = *(const int32_t *)table(model, "template_end", RUSHLIGHT_INT32);
    check(rushlight_context_new(model, &self.context));

    int all_went_well = argc == 2 || answer(&self, argv[2]);
    char *line = NULL;
    for (size_t room = 0; argc == 2 && getline(&line, &room, stdin) > 0;) {
        line[strcspn(line, "\n")] = 0;
        all_went_well &= answer(&self, line);
    }
    free(line);
    rushlight_context_free(self.context);
    rushlight_model_free(model);
    return !all_went_well;
}
