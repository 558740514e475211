"""Characters as tokens, as in Sutskever et al. (2011), "Generating Text with Recurrent Neural Networks"."""

from collections.abc import Sequence

from nextword import Tokenizer


class Char(Tokenizer):
    """One token for each Unicode character."""

    def split(self, text: str) -> Sequence[str]:
        return text
