#!/usr/bin/env python3
"""Greedy text from `examples/generate.py` beside PyTorch's with `transformers`: whether it is equal, and the times.

    python generation.py [--model distilbert/distilgpt2] [--tokens 50] [--rounds 3]

The libraries take turns, each in a fresh process. `generate` is the lower quartile of the warm runs, and `start to end`
is the least time from before the imports to the end of the first text. It fails if any token differs.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from speed import step_milliseconds

PROMPTS = ("In 1969, scientists found that", "The old lighthouse keeper opened the door and", "def fibonacci(n):")

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))


def with_rushlight(folder, count):
    from generate import load

    model, tokenizer = load(folder)
    return lambda prompt: list(model.generate(tokenizer.encode(prompt).ids, count))


def with_pytorch(folder, count):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def generate(prompt):
        given = tokenizer(prompt, return_tensors="pt")
        tokens = model.generate(**given, max_new_tokens=count, do_sample=False, pad_token_id=model.config.eos_token_id)
        return tokens[0, given["input_ids"].shape[1] :].tolist()

    return generate


LIBRARIES = {"rushlight": with_rushlight, "PyTorch": with_pytorch}


def measure(library, folder, count):
    start = time.perf_counter()
    generate = LIBRARIES[library](folder, count)
    first = generate(PROMPTS[0])
    whole = time.perf_counter() - start
    tokens = [first, *map(generate, PROMPTS[1:])]
    return {
        "tokens": tokens,
        "start to end": whole,
        "generate": step_milliseconds(lambda: generate(PROMPTS[0]), 1) / 1e3,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print(json.dumps(measure(args.child, args.model, args.tokens)))
        return
    from generate import find_files

    folder = find_files(args.model)[0].parent  # so that neither waits for the network
    runs = {library: [] for library in LIBRARIES}
    for _ in range(args.rounds):
        for library, results in runs.items():
            command = [sys.executable, __file__, "--child", library, "--model", folder, "--tokens", str(args.tokens)]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(done.stderr)
            results.append(json.loads(done.stdout.splitlines()[-1]))
    for what in ("generate", "start to end"):
        ours, theirs = (min(result[what] for result in results) for results in runs.values())
        print(f"{what:<13} rushlight {ours:.2f} s, PyTorch {theirs:.2f} s: {theirs / ours:.2f} times as fast")
    wanted = runs["PyTorch"][0]["tokens"]
    if any(result["tokens"] != wanted for result in runs["rushlight"]):
        sys.exit(f"the tokens differ:\n{runs['rushlight'][0]['tokens']}\n{wanted}")
    print(f"the same tokens for all {len(PROMPTS)} prompts: {', '.join(str(len(each)) for each in wanted)}")


if __name__ == "__main__":
    main()
