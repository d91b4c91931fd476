"""Quantised models under transformers and peft, and the chat example. Nothing is downloaded."""

import importlib.util
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.filterwarnings("ignore")
ROOT = Path(__file__).parents[2]
CHAT = ROOT / "examples" / "chat"
TOKENS = torch.tensor([[1, 5, 9, 3], [1, 7, 2, 8]])
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
PIECES = [*"aet  'sS\n\t.,127", "'ll", "'re", "the", "ing", "é", "字", "½", "\u00a0", "🙂", "\u0301", "<|end|>", "<|"]
ENCODE = r"""
#include <stdio.h>
#include <string.h>
#include "tokenizer.h"
int main(int count, char **texts) {
    rushlight_model *model;
    tokenizer words;
    int64_t tokens[1000];
    if (rushlight_model_load(texts[1], &model) || !tokenizer_open(&words, model)) return 1;
    for (int i = 2; i < count; i++, puts("")) {
        ptrdiff_t length = tokenizer_encode(&words, texts[i], strlen(texts[i]), tokens);
        for (ptrdiff_t at = 0; at < length; at++) printf("%d ", (int)tokens[at]);
    }
}
"""


def llama(vocabulary=16):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    others = {"num_key_value_heads": 2, "tie_word_embeddings": True, "initializer_range": 0.3, "eos_token_id": None}
    return LlamaForCausalLM(LlamaConfig(vocab_size=vocabulary, **sizes, **others)).eval()


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config(vocab_size=16, n_embd=32, n_layer=1, n_head=2, eos_token_id=None)).eval()


@pytest.mark.parametrize("make", [llama, gpt2])
def test_generate_and_save_pretrained(make, tmp_path, monkeypatch):
    model = make()
    small = torch.quantize(model, "int8")
    monkeypatch.delattr(torch.quantization.QuantizedMatrix, "dequantize")
    assert all(parameter.dim() == 1 for parameter in small.parameters()) and small.dtype == torch.float32
    assert (small(TOKENS).logits - model(TOKENS).logits).norm() < 0.1 * model(TOKENS).logits.norm()
    tokens = small.generate(TOKENS[:1], max_new_tokens=5, do_sample=False)
    assert small(tokens).logits[0, 3:-1].argmax(-1).tolist() == tokens[0, 4:].tolist()

    small.save_pretrained(tmp_path)
    other = torch.quantize(make(), "int8")
    torch.safetensors.load_model(other, tmp_path / "model.safetensors")
    assert torch.equal(other(TOKENS).logits, small(TOKENS).logits)


@pytest.mark.parametrize(("make", "targets"), [(llama, ["q_proj", "down_proj"]), (gpt2, ["c_attn"])])
def test_lora_trains_on_four_bits(make, targets):
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(torch.quantize(make(), "int4"), LoraConfig(target_modules=targets, task_type="CAUSAL_LM"))
    optimizer, losses = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-2), []
    for _ in range(8):
        optimizer.zero_grad()
        (loss := model(TOKENS, labels=TOKENS).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] - 0.02
    with pytest.raises(RuntimeError, match="cannot be changed"):
        model.merge_and_unload()


def tokenizer(splits_digits=True):
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    words, steps = Tokenizer(models.BPE()), [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(False)]
    words.pre_tokenizer = pre_tokenizers.Sequence(steps) if splits_digits else steps[1]
    alphabet, special = pre_tokenizers.ByteLevel.alphabet(), ["<|start|>", "<|end|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=600, initial_alphabet=alphabet, special_tokens=special, show_progress=False
    )
    words.train_from_iterator(texts(1, 500), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<|end|>", chat_template=TEMPLATE)


def texts(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices(PIECES, k=rng.randrange(30))) for _ in range(count)]


@pytest.fixture(scope="module")
def example():
    spec = importlib.util.spec_from_file_location("export", CHAT / "export.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """Builds a program on the wheel's library."""
    if sys.platform != "linux":
        pytest.skip("only the wheel for Linux has the library")
    folder = tmp_path_factory.mktemp("runtime")
    subprocess.run([sys.executable, "-m", "rushlight", "runtime", folder], check=True)

    def build(source):
        flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{folder}", f"-I{CHAT}", f"-L{folder}"]
        linking = ["-lrushlight_runtime", "-Wl,-rpath,$ORIGIN", "-o", folder / source.stem]
        subprocess.run(["cc", *flags, source, CHAT / "tokenizer.c", *linking], check=True)
        return folder / source.stem

    return build


@pytest.mark.parametrize("splits_digits", [True, False])
def test_the_examples_tokenizer_agrees_with_the_real_one(splits_digits, example, compiled, tmp_path):
    words, samples = tokenizer(splits_digits), texts(2, 400)
    example.export(llama(len(words)), words, "int8", 8).save(tmp_path / "chat.rlm")
    (tmp_path / "encode.c").write_text(ENCODE)
    lines = subprocess.check_output([compiled(tmp_path / "encode.c"), tmp_path / "chat.rlm", *samples]).splitlines()
    assert [list(map(int, line.split())) for line in lines] == words(samples)["input_ids"]


def test_the_chat_program_gives_the_greedy_tokens_of_generate(example, compiled, tmp_path):
    words, path, program = tokenizer(), tmp_path / "chat.rlm", compiled(CHAT / "chat.c")
    model, byte_of = llama(len(words)), example.bytes_by_character()
    example.export(model, words, "int8", 100).save(path)
    small = torch.quantize(model, "int8")

    def chat(*arguments, lines=b""):
        done = subprocess.run([program, "-n", "8", *arguments], input=lines, capture_output=True, timeout=60)
        return done.returncode, done.stdout, done.stderr.decode()

    tokens, answers = [], []
    for question, before in [("the 12 é", ""), ("sting", "<|end|>\n")]:
        turn = words.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, tokenize=False
        )
        tokens += words(before + turn)["input_ids"]
        new = small.generate(torch.tensor([tokens]), max_new_tokens=8, do_sample=False)[0, len(tokens) :].tolist()
        assert len(set(new)) > 3
        answers.append(bytes(map(byte_of.get, "".join(words.convert_ids_to_tokens(new)))) + b"\n")
        tokens += new
    assert chat(path, "the 12 é") == (0, answers[0], "")

    # A prompt that is too long is refused, and the conversation goes on without it.
    status, printed, complaint = chat(path, lines="the 12 é\n".encode() + b"1" * 90 + b"\nsting\n")
    assert (status, printed) == (1, b"".join(answers)) and "fit in the cache" in complaint
    spare = 100 - len(
        words.apply_chat_template([{"role": "user", "content": ""}], add_generation_prompt=True)["input_ids"]
    )
    status, printed, complaint = chat(path, lines=b"1" * spare + "\nthe 12 é\n".encode())
    assert status == 1 and printed.endswith(answers[0]) and "the cache is full" in complaint
    assert "not UTF-8" in chat(path, b"\xc3")[2]
    path.write_bytes(path.read_bytes()[:-5] + b"wrong")
    assert "damaged" in chat(path, "a")[2]
