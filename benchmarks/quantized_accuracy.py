"""What quantisation costs in accuracy, on real weights. The first two jobs need transformers, and download a model.

    apt-get install fortunes dataset-fashion-mnist
    rushlight run benchmarks/quantized_accuracy.py perplexity labels resnet

The English is from the quotations that Debian's `fortunes` collects. Fashion-MNIST is by Zalando Research.
"""

import argparse
import copy
import math
import re
from pathlib import Path

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F

WINDOW = 500


def quotations(args, *subjects):
    """Each without its author, and in one line."""
    text = "".join((args.share / "games/fortunes" / subject).read_text("utf-8") for subject in subjects)
    bodies = (re.split(r"\n\s+--", entry)[0] for entry in text.split("\n%\n"))
    return [" ".join(body.split()) for body in bodies if body.strip() and "\b" not in body]


def plainly_rounded(model):
    """The yardstick for int4. Each 32 weights get a float scale that puts their extreme at -8, as in llama.cpp's Q4_0.

    All else stays exact: the scales, the activations, and the embedding with the head that is tied to it.
    """
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Linear) and layer.weight is not model.get_input_embeddings().weight:
            groups = layer.weight.view(-1, 32)
            steps = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
            groups.copy_((groups / steps).nan_to_num().round().clamp(-8, 7) * steps)
    return model


@rl.no_grad()
def perplexity(args):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name, dtype=rl.float32), AutoTokenizer.from_pretrained(name)

    tokens = tokenizer("\n".join(quotations(args, "literature", "science")), verbose=False)["input_ids"]
    text = rl.tensor(tokens[: min(args.tokens, len(tokens)) // WINDOW * WINDOW]).view(-1, 1, WINDOW)
    forms = {
        "float32": lambda: model,
        "int8": lambda: rl.quantize(model, "int8"),
        "int4": lambda: rl.quantize(model, "int4"),
        "int4 by plain rounding": lambda: plainly_rounded(model),
    }
    print(f"SmolLM2's perplexity on {text.numel()} tokens, in windows of {WINDOW}")
    first = None
    for label, make in forms.items():
        form = make()
        losses = [F.cross_entropy(form(x, use_cache=False).logits[0, :-1], x[0, 1:]).item() for x in text]
        found = math.exp(sum(losses) / len(losses))
        first = first or found
        print(f"  {label:24}{found:8.3f}{found / first - 1:+9.2%}{megabytes(form):7.0f} MB", flush=True)


@rl.no_grad()
def labels(args):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    sentences = sorted([line for line in quotations(args, "love", "people") if 20 <= len(line) <= 160][:500], key=len)
    batches = [tokenizer(sentences[at : at + 20], padding=True, return_tensors="pt") for at in range(0, 500, 20)]

    def predicted(form):
        return rl.cat([form(**batch).logits.argmax(1) for batch in batches])

    wanted = predicted(model)
    print(f"DistilBERT's labels for {len(wanted)} sentences, of which it finds {wanted.sum().item()} positive")
    for precision in ("int8", "int4"):
        form = rl.quantize(model, precision)
        print(f"  {precision:24}{(predicted(form) == wanted).sum().item():8} kept{megabytes(form):7.0f} MB", flush=True)


def fashion(args, train):
    data = rl.vision.datasets.FashionMNIST(args.share / "datasets/fashion-mnist", train=train)
    return data.data, data.targets


def normalised(images):
    return ((images[:, None] / 255 - 0.286) / 0.353).expand(-1, 3, -1, -1).contiguous()


def trained_resnet(args, images, targets):
    """One pass over the first `--images`, at their own size of 28 by 28."""
    rl.manual_seed(0)
    model = rl.vision.models.resnet18(num_classes=10)
    if args.weights and args.weights.exists():
        model.load_state_dict(rl.load(args.weights))
        return model.eval()
    batches = rl.randperm(args.images).split(128)
    optimizer = rl.optim.AdamW(model.parameters())
    schedule = rl.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(normalised(images[batch])), targets[batch]).backward()
        optimizer.step()
        schedule.step()
    if args.weights:
        rl.save(model.state_dict(), args.weights)
    return model.eval()


def resnet(args):
    (images, targets), (test_images, test_targets) = fashion(args, True), fashion(args, False)
    model = trained_resnet(args, images, targets)
    small = rl.quantize(model, "int8", normalised(images[:256]).split(64))
    with rl.no_grad():
        optimised = rl.jit.optimize_for_inference(rl.jit.trace(small, normalised(images[:100])))
        print(f"ResNet-18's accuracy on the {len(test_targets)} test images of Fashion-MNIST")
        for label, form in {"float32": model, "int8": small, "int8, optimised": optimised}.items():
            found = rl.cat([form(normalised(batch)).argmax(1) for batch in test_images.split(100)])
            size = "" if form is optimised else f"{megabytes(form):7.0f} MB"
            print(f"  {label:24}{(found == test_targets).float().mean().item():8.2%}{size}", flush=True)


def megabytes(model):
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers())) / 1e6


def main():
    jobs = {job.__name__: job for job in (perplexity, labels, resnet)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--share", type=Path, default=Path("/usr/share"), help="where Debian's packages put their data")
    parser.add_argument("--tokens", type=int, default=20_000)
    parser.add_argument("--images", type=int, default=25_600, help="how many the ResNet is trained on")
    parser.add_argument("--weights", type=Path, help="a file that keeps the trained ResNet for the next run")
    args = parser.parse_args()
    for name in args.jobs:
        jobs[name](args)


if __name__ == "__main__":
    main()
