"""Greedy, sampled and beam decoding with SmolLM2-135M.

The argument is a dtype: float32 (default) or auto (bfloat16).
"""

import json
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(name, dtype=(sys.argv[1:] or ["float32"])[0]).eval()
prompt = tokenizer.apply_chat_template(
    [{"role": "user", "content": "Explain why the sky is blue."}],
    add_generation_prompt=True,
    return_tensors="pt",
    return_dict=True,
)
length = prompt["input_ids"].shape[1]
with torch.no_grad():
    top = model(**prompt).logits[0, -1].float().topk(4)
start = time.perf_counter()
greedy = model.generate(**prompt, max_new_tokens=32, min_new_tokens=32, do_sample=False)[0, length:]
print(f"seconds {time.perf_counter() - start:.3f}", file=sys.stderr)
torch.manual_seed(0)
sampled = model.generate(
    **prompt, max_new_tokens=10, do_sample=True, temperature=1.2, top_p=0.9, repetition_penalty=1.1
)
beams = model.generate(**prompt, max_new_tokens=6, do_sample=False, num_beams=3)
print(
    json.dumps(
        {
            "top_logits": top.values.tolist(),
            "greedy": greedy.tolist(),
            "text": tokenizer.decode(greedy),
            "sampled": sampled[0, length:].tolist(),
            "beams": beams[0, length:].tolist(),
        }
    )
)
