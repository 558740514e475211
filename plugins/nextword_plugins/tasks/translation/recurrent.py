"""The encoder-decoder of Cho et al. (2014) and Bahdanau et al. (2015), on any backbone."""

from collections.abc import Callable
from functools import partial
from typing import Any

from nextword import Backbone, Encoder
from nextword.errors import require_fraction
from nextword_plugins.encoders.bidirectional import Bidirectional
from nextword_plugins.tasks.translation.attention import Attending, Conditioned
from nextword_plugins.tasks.translation.task import EncoderDecoder


class Translator(EncoderDecoder):
    """An encoder-decoder on any backbone, with or without attention (Bahdanau et al., 2015)."""

    def __init__(
        self,
        backbone: Callable[[int], Backbone],
        encoder: Callable[[int], Encoder] | None = None,
        attention: bool = True,
        dropout: float = 0.2,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            backbone: The decoder's architecture. `nextword plugins` lists them.
            encoder: What reads the source. By default the same backbone in both directions.
            attention: Look back at the source before each word. Otherwise one vector stands for it.
            dropout: The rate around the layer that joins the decoder's state with the source.
        """
        require_fraction(dropout=dropout)

        decoder_class = Attending if attention else Conditioned

        def decoder(width: int) -> Backbone:
            return decoder_class(width, self.encoder.output_width, backbone, dropout)

        super().__init__(backbone=decoder, **kwargs)
        self.make_encoder = encoder or partial(Bidirectional, backbone=backbone)

    def build_modules(self) -> None:
        self.encoder = self.make_encoder(self.width)
        super().build_modules()
