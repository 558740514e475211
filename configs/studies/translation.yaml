# Attention and the Transformer on Multi30k, from German to English.
base: {data.path: $DATA/multi30k/tok, data.source: de, data.target: en, model.bleu_tokenizer: none}
arms:
  GRU with attention: {config: translation, model.schedule.warmup: 100}
  GRU without: {config: translation, model.schedule.warmup: 100, model.attention: false}
  Transformer: {config: translation-transformer, model.schedule.warmup: 300}
