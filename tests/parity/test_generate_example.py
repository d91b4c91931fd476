"""`examples/generate.py` on a tiny GPT-2 that `transformers` made and saved."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "generate.py"
PROMPT = "A naïve café"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The model's folder, and the text that `transformers` gets from it."""
    torch, transformers, tokenizers = map(pytest.importorskip, ("torch", "transformers", "tokenizers"))
    folder, tokenizer = tmp_path_factory.mktemp("model"), tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([" ".join(map(str, range(2000)))], vocab_size=1000, min_frequency=1)
    tokenizer.save(str(folder / "tokenizer.json"))
    torch.manual_seed(0)
    sizes = {"vocab_size": tokenizer.get_vocab_size(), "n_positions": 80, "n_embd": 24, "n_layer": 2, "n_head": 3}
    config = transformers.GPT2Config(**sizes, initializer_range=0.5, bos_token_id=None, eos_token_id=None)
    model = transformers.GPT2LMHeadModel(config).eval()
    model.save_pretrained(folder)
    tokens = model.generate(torch.tensor([tokenizer.encode(PROMPT).ids]), max_new_tokens=50, do_sample=False)[
        0
    ].tolist()
    assert len(set(tokens[-50:])) > 10
    return folder, tokenizer.decode(tokens)


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["generate.py", *map(str, arguments)])
        runpy.run_path(EXAMPLE, run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_text_is_that_of_transformers(saved, run):
    folder, text = saved
    assert run(PROMPT, "--model", folder) == text + "\n"
    drawn = [run(PROMPT, "--model", folder, "--temperature", 1, "--seed", seed) for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]


def test_what_it_cannot_do_is_named(saved, run, tmp_path, capsys):
    folder = shutil.copytree(saved[0], tmp_path / "model")
    with pytest.raises(SystemExit):
        run(PROMPT, "--model", folder, "--tokens", 80)
    assert "holds 80 tokens" in capsys.readouterr().err
    config = json.loads((folder / "config.json").read_text())
    for change, said in (({"model_type": "bert"}, "model_type is 'bert'"), ({"n_layer": 3}, "Missing keys")):
        (folder / "config.json").write_text(json.dumps(config | change), encoding="utf-8-sig")
        with pytest.raises(SystemExit, match=said):
            run("--model", folder)
    (folder / "model.safetensors").unlink()
    with pytest.raises(SystemExit, match=r"has no model\.safetensors"):
        run("--model", folder)
