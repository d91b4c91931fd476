"""What the two language model examples share: reading text, the training loop and the command line."""

import argparse
import codecs
import math
import re
import sys
import time
import unicodedata
from collections.abc import Callable
from pathlib import Path

import rushlight as torch
import rushlight.nn.functional as F
from rushlight import nn

PROJECT = Path(__file__).resolve().parent.parent
# UTF-32's mark comes first, since it begins as UTF-16's does.
BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Control characters other than white space, backspace, escape and the end-of-file mark of DOS.
NOT_TEXT = re.compile("[\x00-\x07\x0e-\x19\x1c-\x1f]")
HELD_OUT_SHARE = 0.1


class TextError(Exception):
    """A file that cannot serve as training text."""


def encoding_of(raw: bytes) -> str:
    for mark, encoding in BYTE_ORDER_MARKS:
        if raw.startswith(mark):
            return encoding
    # UTF-16 without a mark: the zero halves of spaces and Latin letters lie on one side.
    even, odd = raw[::2].count(0), raw[1::2].count(0)
    if max(even, odd) > max(len(raw) // 50, 4 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    as_utf8 = raw.decode("utf-8", "replace")
    faults = as_utf8.count("\ufffd")
    whole_sequences = len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) - faults
    if whole_sequences >= faults or raw.count("\ufffd".encode()) == faults:
        return "utf-8"
    # Windows-1252 is Latin-1 with printable characters in place of most control codes.
    return "latin-1" if re.search(b"[\x81\x8d\x8f\x90\x9d]", raw) else "cp1252"


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, with one kind of line end, and accents joined to their letters."""
    try:
        raw = path.read_bytes()
        encoding = encoding or encoding_of(raw)
        text = raw.decode(encoding).removeprefix("\ufeff").removesuffix("\x1a")
    except OSError as error:
        raise TextError(f"cannot read {path}: {error.strerror}") from None
    except LookupError:
        raise TextError(f"there is no text encoding called {encoding!r}") from None
    except UnicodeDecodeError as error:
        raise TextError(
            f"{path} is not {encoding} text at byte {error.start}: it is binary or damaged, or needs --encoding"
        ) from None
    if control := NOT_TEXT.search(text):
        raise TextError(f"{path} is binary, not text: it holds the control character {control[0]!r}")
    if not text.strip():
        raise TextError(f"{path} is empty")
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")


def windows(codes: torch.Tensor, starts: torch.Tensor, context: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The `context` characters from each start on, and the character that follows each of them."""
    runs = codes[starts.unsqueeze(1) + torch.arange(context + 1)]
    return runs[:, :-1], runs[:, 1:]


def loss_on(model: nn.Module, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())


def train(model: nn.Module, codes: torch.Tensor, args: argparse.Namespace) -> None:
    split = len(codes) - max(int(len(codes) * HELD_OUT_SHARE), args.context + 1)
    held_out = windows(codes, torch.linspace(split, len(codes) - args.context - 1, 64).long(), args.context)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps, args.lr / 10)
    losses, started = [], time.perf_counter()
    for step in range(1, args.steps + 1):
        starts = torch.randint(split - args.context, (args.batch_size,))
        loss = loss_on(model.train(), *windows(codes, starts, args.context))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            sys.exit(f"error: the loss is {losses[-1]} at step {step}: try a smaller --lr")
        if step * 10 // args.steps > (step - 1) * 10 // args.steps:
            speed = len(losses) * args.batch_size * args.context / (time.perf_counter() - started)
            with torch.no_grad():
                unseen = loss_on(model.eval(), *held_out).item()
            mean = sum(losses) / len(losses)
            print(f"step {step}: loss {mean:.3f}, held-out loss {unseen:.3f}, {speed:.0f} characters/s", flush=True)
            losses, started = [], time.perf_counter()


def positive(kind: type) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return kind(text)

    return number


def main(description: str, make_model: Callable[[int, int], nn.Module], steps: int, lr: float) -> None:
    """Train `make_model(vocabulary, context)` on the text that the user names, and print what it then writes.

    The model maps codes `(batch, length)` to the next character's logits. Its `predictions(prompt)` is a generator that
    yields the logits after the prompt, and is then sent each chosen code in turn.
    """
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    docs = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
    parser.add_argument(
        "files", nargs="*", type=Path, default=argparse.SUPPRESS, help="text (default: rushlight's docs)"
    )
    parser.add_argument("--encoding", help="needed for text that is neither Unicode nor Western European")
    parser.add_argument("--steps", type=positive(int), default=steps, help="training steps")
    parser.add_argument("--batch-size", type=positive(int), default=32, help="sequences in a batch")
    parser.add_argument("--context", type=positive(int), default=64, help="characters in a sequence")
    parser.add_argument("--lr", type=positive(float), default=lr, help="the initial learning rate")
    parser.add_argument("--prompt", help="the start of the sample (default: that of the text)")
    parser.add_argument("--length", type=positive(int), default=400, help="characters to write")
    parser.add_argument("--temperature", type=positive(float), default=0.7, help="lower is less random")
    parser.add_argument("--seed", type=int, default=1, help="the same seed gives the same run")
    args = parser.parse_args()
    files = getattr(args, "files", docs)
    try:
        text = "\n".join(read_text(path, args.encoding) for path in files)
    except TextError as error:
        sys.exit(f"error: {error}")
    if len(text) < (least := 2 * (args.context + 1)):
        names = ", ".join(map(str, files))
        sys.exit(f"error: {names} is too short: {len(text)} characters, and --context {args.context} needs {least}")
    alphabet = sorted(set(text))
    code_of = {character: code for code, character in enumerate(alphabet)}
    prompt = unicodedata.normalize("NFC", args.prompt or text[:8])
    if unknown := set(prompt) - set(alphabet):
        sys.exit(f"error: the prompt has characters that the text lacks: {''.join(sorted(unknown))!r}")

    torch.manual_seed(args.seed)
    model = make_model(len(alphabet), args.context)
    weights = sum(parameter.numel() for parameter in model.parameters())
    print(f"{len(text)} characters, {len(alphabet)} different; {weights} weights", flush=True)
    train(model, torch.tensor([code_of[character] for character in text]), args)

    with torch.no_grad():
        predictions, code, sample = model.eval().predictions([code_of[character] for character in prompt]), None, prompt
        for _ in range(args.length):
            logits = predictions.send(code).double()
            code = torch.multinomial(((logits - logits.max()) / args.temperature).softmax(0), 1).item()
            sample += alphabet[code]
    sys.stdout.reconfigure(errors="replace")  # the terminal may lack some of the text's characters
    print(f"\n{sample}")
