"""The model settings with which every import from `transformers` begins."""

from nextword.types import Config
from nextword_plugins.hub import Source


def model_settings(files: Source, window: int) -> Config:
    """Return the arguments of a `Pretrained` model: where it is from, its window, and how it is fine-tuned."""
    return {
        "source": files.name,
        "revision": files.revision,
        "window": window,
        "regularizers": [{"class_path": "GradientClipping", "init_args": {"norm": 1.0}}],
        "optimizer": {"class_path": "AdamW", "init_args": {"lr": 5e-5}},
    }
