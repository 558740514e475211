"""What a `transformers` model knows of its text besides the vocabulary: its chat template and its end tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from nextword import UserError
from nextword.errors import require_package
from nextword.types import Config

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

REPLY = "REPLY"  # stands for any reply, to see where a template puts it


@dataclass(frozen=True)
class Conventions:
    """Plain data, which a run stores so that it needs no hub."""

    special_tokens: dict[str, str]  # by role, such as bos_token; a template may use them
    chat_template: str | dict[str, str] | None  # in Jinja; or several, by name
    generation: Config  # the model's generation_config.json

    @property
    def end_ids(self) -> list[int]:
        """The ids at which `transformers` stops generating."""
        ids = self.generation.get("eos_token_id")
        return [ids] if isinstance(ids, int) else list(ids or [])

    @cached_property
    def _renderer(self) -> "PreTrainedTokenizerFast":
        """What runs the template, in Jinja's sandbox. That needs no vocabulary."""
        require_package("transformers", "huggingface")
        from tokenizers import Tokenizer, models
        from transformers import PreTrainedTokenizerFast

        empty = Tokenizer(models.BPE())
        return PreTrainedTokenizerFast(tokenizer_object=empty, chat_template=self.chat_template, **self.special_tokens)

    def render(self, *turns: str) -> str:
        """Return a conversation's text. The user speaks first. After the user's turn, the assistant's is opened."""
        renderer = self._renderer
        opens_reply = len(turns) % 2 == 1
        messages = [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]
        try:
            return str(renderer.apply_chat_template(messages, tokenize=False, add_generation_prompt=opens_reply))
        except Exception as error:  # a template may raise anything
            reason = " ".join(str(error).split())[:200].rstrip(".")
            raise UserError(f"--chat cannot be used, since this model's chat template fails: {reason}.") from None

    def around_reply(self, prompt: str) -> tuple[str, str]:
        """Return the spaces that the template puts before a reply to `prompt`, and all that it puts after it."""
        before, _, after = self.render(prompt, REPLY).rpartition(REPLY)
        gap = before.removeprefix(self.render(prompt))
        return "" if gap.strip(" ") else gap, after
