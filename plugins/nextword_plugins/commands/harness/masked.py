"""Wraps a masked model in lm-eval's interface. Only `nextword harness` imports this."""

from collections.abc import Sequence

import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from tqdm import tqdm

from nextword import UserError
from nextword.errors import require
from nextword.language_model import MaskedModel
from nextword.machine import float32

REQUESTS_AT_ONCE = 256


class MaskedHarnessLM(LM):
    """Answers with the pseudo-log-likelihood of a continuation's tokens, which are read together with the context."""

    original = True  # its text is read as it stands

    def __init__(self, task: MaskedModel, max_length: int | None = None, add_bos_token: bool | None = None) -> None:
        super().__init__()
        require(not max_length, "For a masked model, give --model.window in place of max_length.")
        require(add_bos_token is not False, "A masked model always reads its markers, so leave out add_bos_token.")
        self.task = task

    def loglikelihood(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        """Return each continuation's score, and whether each of its tokens is the likeliest at its mask."""
        answers = []
        for start in tqdm(range(0, len(requests), REQUESTS_AT_ONCE), unit="batch", leave=False, disable=None):
            answers += self._score([request.args for request in requests[start : start + REQUESTS_AT_ONCE]])
        return answers

    @torch.inference_mode()
    @float32()
    def _score(self, pairs: list[tuple[str, str]]) -> list[tuple[float, bool]]:
        tokenizer = self.task.tokenizer
        # A line feed would be read as the marker that closes a text.
        pieces = [[text.replace("\n", " ") for text in _cut_before_spaces(*pair)] for pair in pairs]
        texts = list(map("".join, pieces))
        skipped = [len(tokenizer.encode_pieces(both)[0]) for both in pieces]
        answers = []
        for text, skip, states in zip(texts, skipped, self.task.masked_states(texts, skipped), strict=True):
            targets = torch.tensor(tokenizer.encode(text)[skip:], dtype=torch.long, device=states.device)
            require(len(targets), f"The tokenizer gives no token for the continuation in {text[-60:]!r}.")
            log_probs = self.task.lexicon.log_probs(states)  # [T,V]
            total = log_probs.gather(1, targets[:, None]).sum().item()
            answers.append((total, bool((log_probs.argmax(1) == targets).all())))
        return answers

    def loglikelihood_rolling(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[float]:
        raise UserError("This task measures a perplexity, and a masked model has none.")

    def generate_until(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[str]:
        raise UserError("This task generates text, which a masked model cannot.")


def _cut_before_spaces(context: str, continuation: str) -> tuple[str, str]:
    """Give the continuation the spaces that end the context, as lm-eval does. A text begins without any."""
    trimmed = context.rstrip()
    return (trimmed, context[len(trimmed) :] + continuation) if trimmed else ("", continuation.lstrip())
