"""Prints novels and WikiText as one text that is spelt like stimuli, with a paragraph on each line.

python configs/studies/running_text.py wiki.train.tokens NOVEL...
"""

import re
import sys
from pathlib import Path

PLAIN = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "_": None})


def untokenized(paragraph):
    """Without the sentences that have lost a word to <unk>, and with the punctuation attached again."""
    text = " ".join(sentence for sentence in re.split(r"(?<= \.) ", paragraph.strip()) if "<unk>" not in sentence)
    text = re.sub(r" @(.)@ ", r"\1", text)
    text = re.sub(r'" (.*?) "', r'"\1"', text)
    return re.sub(r" (?=[,.;:!?)\]%]|'\w{0,2}\b)|(?<=[(\[$]) ", "", text)


wikitext, *novels = (Path(name).read_text("utf-8") for name in sys.argv[1:])
paragraphs = [" ".join(each.translate(PLAIN).split()) for novel in novels for each in novel.split("\n\n")]
paragraphs += [untokenized(line) for line in wikitext.splitlines() if not line.startswith(" =")]
print(*filter(None, paragraphs), sep="\n")
