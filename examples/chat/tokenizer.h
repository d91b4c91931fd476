/* Byte-level byte-pair encoding, as GPT-2 and SmolLM2 have it, on the tables that export.py stores with a model. */

#ifndef TOKENIZER_H
#define TOKENIZER_H

#include <rushlight.h>

typedef struct {
    const rushlight_tensor *spellings;     /* the bytes of all tokens, one after another */
    const rushlight_tensor *starts;        /* where each token starts in those, and where the last one ends */
    const rushlight_tensor *bytes;         /* each byte's token, or -1 */
    const rushlight_tensor *merges;        /* sorted rows: two tokens, their rank, and the token that they make */
    const rushlight_tensor *special;       /* the tokens that are found in the text before it is split into words */
    const rushlight_tensor *kinds;         /* sorted rows: a code point, and the kind of character that starts there */
    const rushlight_tensor *splits_digits; /* whether each digit is a word of its own */
} tokenizer;

/* Returns 0 if the model lacks the tables. They last as long as the model. */
int tokenizer_open(tokenizer *self, const rushlight_model *model);

/* Fills `tokens`, which has room for `size`, and returns their number, or -1 if the text is not UTF-8. */
ptrdiff_t tokenizer_encode(const tokenizer *self, const char *text, size_t size, int64_t *tokens);

/* A token's bytes, which may be part of a character. */
const char *tokenizer_spelling(const tokenizer *self, int64_t token, size_t *size);

#endif
