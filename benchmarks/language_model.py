#!/usr/bin/env python3
"""transformers' own `generate` on rushlight and on PyTorch: whether the greedy tokens agree, and the tokens a second.

    python language_model.py [--model HuggingFaceTB/SmolLM2-135M-Instruct] [--dtypes float32 bfloat16] [--tokens 48]

Each library has a process in its own environment. When both are warm they take turns, and the ratio is the median over
the rounds. In float32 all tokens must be equal. With 16-bit floats, the texts may part only where PyTorch's scores for
the two tokens are within rounding of each other.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

PROMPT = "Explain in a few sentences why a lighthouse needs a lens."
# Scores that differ by less than this share of the highest are a few units in bfloat16's last place apart.
NEAR_TIE = 0.02


def work(name, count):
    """For each dtype that it reads, it generates once, and answers the seconds, the tokens and each one's near ties."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    given, loaded = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt"), None
    settings = {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
    for dtype in map(str.strip, sys.stdin):
        if dtype != loaded:
            model, loaded = AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype)), dtype
            scores = model.generate(**given, **settings, output_scores=True, return_dict_in_generate=True).scores
            ties = [(row[0] >= row.max() - NEAR_TIE * row.max().abs()).nonzero()[:, 0].tolist() for row in scores]
        start = time.perf_counter()
        tokens = model.generate(**given, **settings)[0, -count:].tolist()
        print(json.dumps({"seconds": time.perf_counter() - start, "tokens": tokens, "ties": ties}), flush=True)


def turn(worker, dtype):
    time.sleep(0.06)  # the other library's threads stop spinning
    print(dtype, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline() or sys.exit(f"{worker.args[0]} failed"))


def agreement(ours, theirs, dtype):
    """How the tokens agree, or None if they do not."""
    pairs = enumerate(zip(ours["tokens"], theirs["tokens"], strict=True))
    first = next((place for place, (own, other) in pairs if own != other), None)
    if first is None:
        return "the same tokens"
    if dtype != "float32" and ours["tokens"][first] in theirs["ties"][first]:
        return f"the same {first} tokens, and then a near tie"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--pythons", nargs=2, metavar=("RUSHLIGHT", "PYTORCH"), help="in place of the two environments")
    parser.add_argument("--work", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.work:
        return work(args.model, args.tokens)
    from jobs import environment

    pythons = args.pythons or [environment(kind, False, False) for kind in ("rushlight", "pytorch")]
    command = [__file__, "--work", "--model", args.model, "--tokens", str(args.tokens)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([pythons[0], *command], **pipes) as one,
        subprocess.Popen([pythons[1], *command], **pipes) as other,
    ):
        for dtype in args.dtypes:
            rounds = [(turn(one, dtype), turn(other, dtype)) for _ in range(args.rounds)]
            ours, theirs = (
                args.tokens / statistics.median(own["seconds"] for own in side) for side in zip(*rounds, strict=True)
            )
            ratio = statistics.median(peer["seconds"] / own["seconds"] for own, peer in rounds)
            verdict = agreement(*rounds[0], dtype)
            print(
                f"{dtype:9} rushlight {ours:.1f} tokens/s, PyTorch {theirs:.1f}: {ratio:.2f} times as fast; {verdict}"
            )
            if verdict is None:
                sys.exit(f"the tokens differ:\n{rounds[0][0]['tokens']}\n{rounds[0][1]['tokens']}")


if __name__ == "__main__":
    main()
