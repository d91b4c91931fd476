"""Continue a text with a GPT-2 model from the Hugging Face hub or from a folder.

It needs `pip install safetensors 'tokenizers<1'`, which brings the hub's client too.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import rushlight as torch
import rushlight.nn.functional as F
from rushlight import nn

FILES = ("config.json", "tokenizer.json", "model.safetensors")
# Settings that make another network than the one below.
USUAL = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


def linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer with uninitialised weights, since those from the file replace them."""
    return nn.utils.skip_init(nn.Linear, inputs, outputs)


class Block(nn.Module):
    """Causal self-attention and a feed-forward network, with the names that GPT-2's files use."""

    def __init__(self, config: dict) -> None:
        super().__init__()
        width, self.heads = config["n_embd"], config["n_head"]
        inner = config.get("n_inner") or 4 * width
        self.ln_1, self.ln_2 = (nn.LayerNorm(width, config["layer_norm_epsilon"]) for _ in range(2))
        self.attn = nn.ModuleDict({"c_attn": linear(width, 3 * width), "c_proj": linear(width, width)})
        self.mlp = nn.ModuleDict({"c_fc": linear(width, inner), "c_proj": linear(inner, width)})

    def forward(self, x: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        """`cache` is `(2, heads, tokens, head width)`: the keys and values so far, ending in room for those of `x`."""
        new, known = len(x), cache.size(2) - len(x)
        parts = self.attn.c_attn(self.ln_1(x)).view(new, 3, self.heads, -1).permute(1, 2, 0, 3)
        cache[:, :, known:] = parts[1:]
        mask = None if new == 1 else torch.ones(new, known + new, dtype=torch.bool).tril(known)
        mixed = F.scaled_dot_product_attention(parts[0], cache[0], cache[1], mask)
        x = x + self.attn.c_proj(mixed.transpose(0, 1).flatten(1))
        return x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self, config: dict) -> None:
        super().__init__()
        self.config, width = config, config["n_embd"]
        self.wte = nn.utils.skip_init(nn.Embedding, config["vocab_size"], width)
        self.wpe = nn.utils.skip_init(nn.Embedding, config["n_positions"], width)
        self.h = nn.ModuleList(Block(config) for _ in range(config["n_layer"]))
        self.ln_f = nn.LayerNorm(width, config["layer_norm_epsilon"])

    def forward(self, tokens: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        """The scores of the token that follows. `cache` has one entry for each block."""
        end = cache.size(3)
        x = self.wte(tokens) + self.wpe.weight[end - len(tokens) : end]
        for block, entry in zip(self.h, cache, strict=True):
            x = block(x, entry)
        return F.linear(self.ln_f(x[-1]), self.wte.weight)

    @torch.no_grad()
    def generate(self, prompt: list[int], count: int, temperature: float = 0.0) -> Iterator[int]:
        """Up to `count` tokens. Each goes through the network once, since its keys and values are kept."""
        heads, tokens = self.config["n_head"], torch.tensor(prompt)
        cache = torch.empty(len(self.h), 2, heads, len(prompt) + count, self.config["n_embd"] // heads)
        for end in range(len(prompt), len(prompt) + count):
            scores = self(tokens, cache[:, :, :, :end])
            tokens = (scores / temperature).softmax(0).multinomial(1) if temperature else scores.argmax(0, keepdim=True)
            yield int(tokens)
            if int(tokens) == self.config.get("eos_token_id"):
                return


def find_files(model: str) -> list[Path]:
    if not Path(model).is_dir():
        from huggingface_hub import hf_hub_download

        try:
            return [Path(hf_hub_download(model, name)) for name in FILES]
        except Exception as error:  # the client has many kinds, with no common base
            raise ValueError(f"it is not a folder, and downloading it from the hub failed: {error}") from error
    if absent := [name for name in FILES if not Path(model, name).is_file()]:
        raise ValueError(f"the folder has no {' and no '.join(absent)}")
    return [Path(model, name) for name in FILES]


def load(name: str):
    """The model and its tokenizer."""
    from tokenizers import Tokenizer

    if not hasattr(Tokenizer, "encode"):
        raise ImportError("tokenizers has another interface from version 1.0 on")
    config_file, tokenizer_file, weights_file = find_files(name)
    config = json.loads(config_file.read_bytes())
    for setting, usual in USUAL.items():
        if config.get(setting, usual) != usual:
            raise ValueError(f"its {setting} is {config[setting]!r}, and this example has only {usual!r}")
    model, weights = GPT2(config), {}
    for key, tensor in torch.safetensors.load_file(weights_file).items():
        # Older files also hold the causal masks, and the embedding a second time.
        if not key.endswith((".attn.bias", ".attn.masked_bias", "lm_head.weight")):
            is_transposed = ".c_" in key and key.endswith(".weight")
            weights[key.removeprefix("transformer.")] = tensor.float().t() if is_transposed else tensor.float()
    model.load_state_dict(weights, assign=True)
    try:
        return model.eval(), Tokenizer.from_str(tokenizer_file.read_text(encoding="utf-8-sig"))
    except Exception as error:  # it raises no narrower kind
        raise ValueError(f"{tokenizer_file.name} cannot be read: {error}") from error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="In 1969, scientists found that")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=50, help="how many to add (default: 50)")
    parser.add_argument("--temperature", type=float, default=0.0, help="0, the default, takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.tokens < 1 or not args.temperature >= 0:
        parser.error("--tokens must be positive, and --temperature must not be negative")
    try:
        model, tokenizer = load(args.model)
    except ImportError as error:
        sys.exit(f"{error}. This example needs: pip install safetensors 'tokenizers<1'")
    except KeyError as error:
        sys.exit(f"cannot load {args.model}: its config.json has no {error}")
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"cannot load {args.model}: {error}")
    from tokenizers.decoders import DecodeStream

    prompt, room = tokenizer.encode(args.prompt).ids, model.config["n_positions"]
    if not prompt:
        parser.error("the prompt is empty")
    if len(prompt) + args.tokens > room:
        parser.error(f"the model holds {room} tokens, not the prompt's {len(prompt)} and {args.tokens} more")
    torch.manual_seed(args.seed)
    stream = DecodeStream(prompt, skip_special_tokens=True)  # it waits until a character's bytes are all there
    print(args.prompt, end="", flush=True)
    for token in model.generate(prompt, args.tokens, args.temperature):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
