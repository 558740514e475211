# Causal, masked and GPT-BERT training of one network at one budget, judged on minimal pairs.
base:
  data.path: $DATA/wikitext-2/wiki.train.tokens   # one file, so that little is held out: masked tests are slow
  data.tokenizer: bpe
  data.lowercase: true
  data.context: sentence
  data.batch_size: 32
  data.segment: 32
  model.backbone.dropout: 0.0   # no token is read twice
  model.lexicon.bias: true
  model.lexicon.zipf_bias: true
  tokens: 2.5M
arms:
  causal: {config: [llama, muon], model.backbone.window: 33}
  masked: {config: masked}
  GPT-BERT:
    config: gpt-bert
    probes:
      - &blimp {name: BLiMP, probe: MinimalPairs, probe.path: $DATA/blimp, probe.limit: 50}
      - &agreement {name: Marvin-Linzen, probe: MinimalPairs, probe.path: $DATA/marvin-linzen, probe.limit: 100}
      - {<<: *blimp, name: BLiMP-causally, model.masking: causal}
      - {<<: *agreement, name: Marvin-Linzen-causally, model.masking: causal}
probes: [*blimp, *agreement]
