#include "tokenizer.h"

#include <stdlib.h>
#include <string.h>

enum { OTHER, LETTER, NUMBER, SPACE };

typedef struct {
    int32_t left, right, rank, token;
} merge;

static const int32_t *integers(const rushlight_tensor *table) { return table->data; }

static int find(const rushlight_model *model, const char *name, rushlight_dtype dtype, const rushlight_tensor **table) {
    return rushlight_model_weight(model, name, table) == RUSHLIGHT_OK && (*table)->dtype == dtype;
}

int tokenizer_open(tokenizer *self, const rushlight_model *model) {
    return find(model, "tokenizer_spellings", RUSHLIGHT_UINT8, &self->spellings) &&
           find(model, "tokenizer_starts", RUSHLIGHT_INT32, &self->starts) &&
           find(model, "tokenizer_bytes", RUSHLIGHT_INT32, &self->bytes) && self->bytes->count == 256 &&
           find(model, "tokenizer_merges", RUSHLIGHT_INT32, &self->merges) &&
           find(model, "tokenizer_special", RUSHLIGHT_INT32, &self->special) &&
           find(model, "tokenizer_kinds", RUSHLIGHT_INT32, &self->kinds) && self->kinds->count >= 2 &&
           find(model, "tokenizer_splits_digits", RUSHLIGHT_INT32, &self->splits_digits) && self->splits_digits->count;
}

const char *tokenizer_spelling(const tokenizer *self, int64_t token, size_t *size) {
    *size = 0;
    if (token < 0 || (size_t)token + 1 >= self->starts->count) return "";
    size_t start = (size_t)integers(self->starts)[token], end = (size_t)integers(self->starts)[token + 1];
    if (start > end || end > self->spellings->count) return "";
    *size = end - start;
    return (const char *)self->spellings->data + start;
}

/* The length of the character at `text`, or 0 if it is not UTF-8. */
static size_t decode(const char *text, const char *end, int32_t *code) {
    static const int32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    unsigned char first = (unsigned char)*text;
    size_t length = first < 0x80 ? 1 : first < 0xC0 ? 0 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : first < 0xF8 ? 4 : 0;
    if (!length || length > (size_t)(end - text)) return 0;
    *code = length == 1 ? first : first & (0x7F >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80) return 0;
        *code = *code << 6 | (text[i] & 0x3F);
    }
    return *code >= least[length] && *code <= 0x10FFFF && (*code < 0xD800 || *code > 0xDFFF) ? length : 0;
}

/* The kind of the character at `text`. `*next` is where the following one starts. */
static int kind_at(const tokenizer *self, const char *text, const char *end, const char **next) {
    int32_t code = 0;
    *next = text + decode(text, end, &code);
    size_t low = 0, high = self->kinds->count / 2;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(integers(self->kinds)[2 * middle] <= code ? &low : &high) = middle;
    }
    return integers(self->kinds)[2 * low + 1];
}

/* A word is the end of a contraction, or a run of one kind with at most one blank before it, or a run of space. */
static const char *end_of_word(const tokenizer *self, const char *text, const char *end) {
    static const char *const endings[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        size_t length = strlen(endings[i]);
        if (length <= (size_t)(end - text) && !memcmp(text, endings[i], length)) return text + length;
    }
    const char *next, *last = text;
    const char *at = *text == ' ' && text + 1 < end && kind_at(self, text + 1, end, &next) != SPACE ? text + 1 : text;
    int kind = kind_at(self, at, end, &next);
    while (at < end && kind_at(self, at, end, &next) == kind) last = at, at = next;
    /* A run of space leaves its last character to the next word. */
    return kind == SPACE && at < end && last > text ? last : at;
}

static int compare(const void *first, const void *second) {
    const merge *a = first, *b = second;
    return a->left != b->left ? (a->left < b->left ? -1 : 1) : (a->right > b->right) - (a->right < b->right);
}

/* Starts from the word's bytes, and joins the pair of the lowest rank until none is left. Returns the tokens' end. */
static int64_t *encode_word(const tokenizer *self, const char *text, const char *end, int64_t *tokens) {
    size_t count = 0;
    for (; text < end; text++) {
        if ((tokens[count] = integers(self->bytes)[(unsigned char)*text]) >= 0) count++;
    }
    for (;;) {
        const merge *best = NULL;
        for (size_t i = 0; i + 1 < count; i++) {
            merge pair = {(int32_t)tokens[i], (int32_t)tokens[i + 1], 0, 0};
            const merge *found = bsearch(&pair, self->merges->data, self->merges->count / 4, sizeof pair, compare);
            if (found && (!best || found->rank < best->rank)) best = found;
        }
        if (!best) return tokens + count;
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            int joins = i + 1 < count && tokens[i] == best->left && tokens[i + 1] == best->right;
            tokens[kept++] = joins ? best->token : tokens[i];
            i += (size_t)joins;
        }
        count = kept;
    }
}

static int64_t *encode_words(const tokenizer *self, const char *text, const char *end, int64_t *tokens) {
    for (const char *next; text < end; text = next) {
        next = end_of_word(self, text, end);
        tokens = encode_word(self, text, next, tokens);
    }
    return tokens;
}

/* The length of the longest special token at `text`, or 0. */
static size_t special_at(const tokenizer *self, const char *text, const char *end, int64_t *token) {
    size_t longest = 0, size;
    for (size_t i = 0; i < self->special->count; i++) {
        const char *spelling = tokenizer_spelling(self, integers(self->special)[i], &size);
        if (size > longest && size <= (size_t)(end - text) && !memcmp(text, spelling, size)) {
            longest = size, *token = integers(self->special)[i];
        }
    }
    return longest;
}

ptrdiff_t tokenizer_encode(const tokenizer *self, const char *text, size_t size, int64_t *tokens) {
    const char *end = text + size, *next;
    int64_t *filled = tokens, token = 0;
    for (const char *at = text; at < end; at = next) {
        int kind = kind_at(self, at, end, &next);
        if (next == at) return -1;
        size_t special = special_at(self, at, end, &token);
        if (!special && !(kind == NUMBER && *integers(self->splits_digits))) continue;
        filled = encode_words(self, text, at, filled);
        if (special) {
            *filled++ = token, next = at + special;
        } else {
            filled = encode_word(self, at, next, filled);
        }
        text = next;
    }
    return encode_words(self, text, end, filled) - tokens;
}
