"""Exports a chat model from transformers, with small weights, a cache and its tokenizer, as one file for chat.c.

rushlight run examples/chat/export.py chat.rlm
"""

import argparse
import itertools
import json
import sys
import unicodedata
import warnings

import torch
from torch import nn
from torch.nn import functional as F
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

OTHER, LETTER, NUMBER, SPACE = range(4)


def cached_attention(layer, query, key, value, attention_mask, *, scaling, filled, visible, **others):
    """Writes the new keys and values at the end of the cache's filled part, and attends to that part where it lies."""
    keys, values = filled[layer.layer_idx]
    start = keys.size(2) - key.size(2)
    keys[:, :, start:], values[:, :, start:] = key, value
    mixed = F.scaled_dot_product_attention(query, keys, values, visible, scale=scaling, enable_gqa=True)
    return mixed.transpose(1, 2), None


class Chat(nn.Module):
    """Takes the next tokens of a conversation, `(1, count)`, and gives the scores for the one after them."""

    def __init__(self, model, length):
        super().__init__()
        AttentionInterface.register("cached", cached_attention)
        model.set_attn_implementation("cached")
        self.model, self.length, config = model, length, model.config
        shape = (config.num_hidden_layers, 2, 1, config.num_key_value_heads, length, config.head_dim)
        self.cache = nn.Buffer(torch.zeros(shape))
        self.position = nn.Buffer(torch.tensor(0))

    def forward(self, tokens):
        # `item()` and `size()` stay free in a trace, where `int()` and `len()` would be fixed.
        start = self.position.item()
        end = start + tokens.size(1)
        # This comes before any write, so a context is still usable after the error.
        torch.jit.require(end, "<=", self.length, "the conversation's tokens fit in the cache")
        places = torch.arange(start, end)
        filled = [layer.unbind() for layer in self.cache[..., :end, :].unbind()]
        attention = {"filled": filled, "visible": torch.arange(end) <= places[:, None]}
        scores = self.model(tokens, position_ids=places[None], use_cache=False, logits_to_keep=1, **attention).logits
        self.position.fill_(end)
        return scores[0, 0]


def bytes_by_character():
    """Byte-level vocabularies spell each byte as a character that prints."""
    printing = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printing]
    return {chr(byte): byte for byte in printing} | {chr(256 + place): byte for place, byte in enumerate(others)}


def kind_of(code):
    category = unicodedata.category(chr(code))
    return (
        SPACE if code in (9, 10, 11, 12, 13, 0x85) else {"L": LETTER, "N": NUMBER, "Z": SPACE}.get(category[0], OTHER)
    )


def tokenizer_tables(tokenizer):
    """What tokenizer.c reads. It describes each table."""
    stored = json.loads(tokenizer.backend_tokenizer.to_str())
    model, splitter = stored["model"], stored["pre_tokenizer"] or {}
    steps = splitter.get("pretokenizers", [splitter])
    splits_digits = steps[0] == {"type": "Digits", "individual_digits": True}
    is_known = [
        (step.get("type"), step.get("add_prefix_space"), step.get("use_regex")) for step in steps[splits_digits:]
    ]
    if model["type"] != "BPE" or stored["normalizer"] or is_known != [("ByteLevel", False, True)]:
        sys.exit("tokenizer.c knows only byte-level BPE with GPT-2's way of splitting words")

    vocabulary, byte_of = model["vocab"], bytes_by_character()
    special = {token["id"]: token["content"].encode() for token in stored["added_tokens"]}
    texts = {id: bytes(map(byte_of.get, text)) for text, id in vocabulary.items() if id not in special} | special
    spellings = [texts.get(id, b"") for id in range(max(texts) + 1)]
    merges = [(vocabulary[a], vocabulary[b], rank, vocabulary[a + b]) for rank, (a, b) in enumerate(model["merges"])]
    kinds = [(next(codes), kind) for kind, codes in itertools.groupby(range(sys.maxunicode + 1), kind_of)]
    tables = {
        "starts": list(itertools.accumulate(map(len, spellings), initial=0)),
        "bytes": [vocabulary.get(character, -1) for character in sorted(byte_of, key=byte_of.get)],
        "merges": sorted(merges),
        "special": list(special),
        "kinds": kinds,
        "splits_digits": [splits_digits],
    }
    return {name: torch.tensor(rows, dtype=torch.int32) for name, rows in tables.items()} | {
        "spellings": torch.tensor(list(b"".join(spellings)), dtype=torch.uint8)
    }


def template_tables(tokenizer):
    """The text that opens a conversation, that comes before an answer, and that comes before a further question."""
    turns = [{"role": role, "content": "\0"} for role in ("user", "assistant", "user")]
    parts = tokenizer.apply_chat_template(turns, tokenize=False).split("\0")
    texts = zip(("opening", "before_answer", "before_question"), parts, strict=False)
    tables = {name: torch.tensor([*text.encode(), 0], dtype=torch.uint8) for name, text in texts}
    return tables | {"end": torch.tensor([tokenizer.eos_token_id], dtype=torch.int32)}


def export(model, tokenizer, precision, length):
    """The traced model. The tables are buffers, so that they are in its file."""
    if model.config.model_type != "llama":
        sys.exit(f"this example is for Llama's architecture, not for {model.config.model_type}")
    if not 3 <= length <= model.config.max_position_embeddings:
        sys.exit(f"this model's cache can have 3 to {model.config.max_position_embeddings} tokens, not {length}")
    chat = Chat(torch.quantize(model, precision), length).eval()
    for group, tables in {"tokenizer": tokenizer_tables(tokenizer), "template": template_tables(tokenizer)}.items():
        for name, table in tables.items():
            chat.register_buffer(f"{group}_{name}", table)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*the model changes (cache|position)")
        return torch.jit.trace(chat, torch.tensor([[1, 2, 3]]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--precision", choices=["int8", "int4"], default="int8")
    parser.add_argument("--length", type=int, default=2048, help="how many tokens a conversation can have")
    args = parser.parse_args()
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    export(model, AutoTokenizer.from_pretrained(args.model), args.precision, args.length).save(args.file)


if __name__ == "__main__":
    main()
