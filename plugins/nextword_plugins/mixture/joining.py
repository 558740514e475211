"""Joins the texts and the tokens of several corpora."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from nextword.data import overlap
from nextword.data.cache import Split, cached
from nextword.data.source import Source
from nextword.data.tokenizers import Tokenizer, short_hash
from nextword_plugins import resident


@dataclass(frozen=True)
class JoinedSource(Source):
    """The texts of several sources, one after another."""

    members: tuple[Source, ...] = ()

    def key(self) -> list[object]:
        return [member.key() for member in self.members]

    def blocks(self) -> Iterator[str]:
        return chain.from_iterable(member.blocks() for member in self.members)

    def sample(self) -> str:
        return "\n".join(member.sample() for member in self.members)


def joined_source(members: Sequence[Source]) -> JoinedSource:
    paths = tuple(path for member in members for path in member.paths)
    return JoinedSource(
        paths,
        keep_licence=all(member.keep_licence for member in members),
        page=next((member.page for member in members if member.page), None),
        part=next((member.part for member in members if member.part), None),
        ends=any(member.ends for member in members),
        members=tuple(members),
    )


def joined_split(splits: Sequence[Split], source: JoinedSource, tokenizer: Tokenizer) -> Split:
    """Return the tokens of these splits in one file. A corpus without documents counts as one."""

    def write_tokens(folder: Path) -> None:
        with open(folder / "tokens.int32", "wb") as file:
            for split in splits:
                for chunk in resident.chunks(split.tokens):
                    file.write(chunk.data)

    folder = cached("mixtures", [source.key(), tokenizer.key, [len(split) for split in splits]], write_tokens)
    starts = np.cumsum([0, *map(len, splits[:-1])])
    documents = [np.zeros(1, np.int64) if split.documents is None else split.documents for split in splits]
    return Split(
        tokens=np.memmap(folder / "tokens.int32", np.int32, "r"),
        eos=splits[0].eos,
        bytes=sum(split.bytes for split in splits),
        characters=sum(split.characters for split in splits),
        fingerprint=short_hash([split.fingerprint for split in splits]),
        sketch=overlap.sketch(*(split.sketch for split in splits)),
        bos=splits[0].bos,
        documents=np.concatenate([start + own for start, own in zip(starts, documents, strict=True)]),
        eod=next((split.eod for split in splits if split.eod is not None), None),
    )
