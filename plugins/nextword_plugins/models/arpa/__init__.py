"""The ARPA format: for each order, lines of `log10 p <tab> words [<tab> log10 back-off]`."""

import math

from nextword.data.tokenizers import EOD, EOS, UNK

LN10 = math.log(10)
# ARPA's words as our tokens. KenLM takes only <unk> and <UNK> for unknown words, and has no end of a document.
RENAMED = {"</s>": EOS, "<UNK>": UNK, "</doc>": EOD}
