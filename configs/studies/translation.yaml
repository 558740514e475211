# Attention and the Transformer on Multi30k, from German to English.
base: {data.path: $DATA/multi30k/tok, data.source: de, data.target: en, model.bleu_tokenizer: none}
arms:
  GRU with attention: {config: translation}
  GRU without: {config: translation, model.attention: false}
  Transformer: {config: translation-transformer}
