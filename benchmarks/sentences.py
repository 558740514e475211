"""GPT-2 on sentences that share no prefix: `score` against a sorted, batched loop in `transformers`.

python -m benchmarks.sentences
"""

import random
from argparse import ArgumentParser
from functools import partial
from typing import Any

import torch

import nextword
from benchmarks.measure import matrix_products, medians, profile, table
from nextword import machine

NAME = "openai-community/gpt2"
BATCHES = (16, 32, 64)  # the loop gets the best of these


def draw_sentences(tokenizer: Any, count: int) -> list[str]:
    """Return lines of 6 to 24 common words, each of which begins with another word."""
    pieces = tokenizer.convert_ids_to_tokens(range(5000))
    words = [piece[1:] for piece in pieces if piece.startswith("Ġ") and piece[1:].isalpha() and piece[1:].isascii()]
    rng = random.Random(0)
    return [" ".join([first, *rng.choices(words, k=rng.randint(5, 23))]) for first in rng.sample(words, count)]


@torch.inference_mode()
def plain_loop(model: Any, tokenizer: Any, lines: list[str], batch_size: int) -> float:
    """Return the lines' loss in nats, from one end token to the next."""
    end = tokenizer.eos_token_id
    rows = sorted(([end, *ids, end] for ids in tokenizer(lines).input_ids), key=len)
    total = 0.0
    for start in range(0, len(rows), batch_size):
        batch = [torch.tensor(row) for row in rows[start : start + batch_size]]
        ids = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=-1)
        targets = ids[:, 1:]
        log_probs = model(ids[:, :-1].clamp(min=0), use_cache=False).logits.log_softmax(-1)
        total -= log_probs.gather(2, targets.clamp(min=0)[..., None])[..., 0][targets >= 0].sum().item()
    return total


def main() -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    parser = ArgumentParser("python -m benchmarks.sentences", description=__doc__)
    parser.add_argument("--sentences", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--batches", type=int, nargs="+", default=BATCHES)
    parser.add_argument("--profile", action="store_true", help="add where the time goes")
    options = parser.parse_args()
    machine.tune()
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    theirs = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    ours = nextword.load(f"hf:{NAME}")
    lines = draw_sentences(tokenizer, options.sentences)
    tokens = sum(len(ids) + 1 for ids in tokenizer(lines).input_ids)

    own_loss = sum(row.surprisal for row in ours.score(lines[:20], base=torch.e))
    assert abs(own_loss / plain_loop(theirs, tokenizer, lines[:20], 8) - 1) < 1e-5, "the two give different figures"

    cpu = torch.device("cpu")
    score = partial(ours.score, lines)
    loops = [partial(plain_loop, theirs, tokenizer, lines, size) for size in options.batches]
    products, product_flops = matrix_products(cpu)
    own, *others = medians([score, *loops, *products], cpu, options.repeats)
    plain = min(others[: len(loops)])
    peak = product_flops / min(others[len(loops) :])
    # Each token is multiplied by every matrix once, and the tied embedding is the output layer's.
    flops = 2 * tokens * sum(w.numel() for name, w in theirs.named_parameters() if w.dim() == 2 and "wpe" not in name)
    shares = [f"{flops / seconds / peak:.0%} of {peak / 1e9:.0f}" for seconds in (own, plain)]
    header = ["Tokens", "Tokens/s", "The loop's", "Ratio", "Share of peak GFLOP/s", "The loop's"]
    row = [f"{tokens:,}", f"{tokens / own:,.0f}", f"{tokens / plain:,.0f}", f"{plain / own:.2f}×", *shares]
    if options.profile:
        header += ["Time in products", "Then"]
        row += profile(score)
    table(header, [row])


if __name__ == "__main__":
    main()
