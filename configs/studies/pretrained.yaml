# Our starters beside GPT-2 and SmolLM2, on one novel and on BLiMP.
base:
  data.path: $DATA/prose-en/pride_and_prejudice.txt
  data.unwrap: false  # the file as it stands, with its end held out
  data.keep_licence: true
  data.hold_out: end
  data.tokenizer: bpe
  data.shift: false
  trainer.max_epochs: 8
arms:
  Kneser-Ney:
    config: kneser-ney
    probes: [&blimp {probe: MinimalPairs, probe.path: $DATA/blimp, probe.limit: 30}]
  LSTM: {config: lstm, model.schedule.warmup: 30}
  Transformer-XL: {config: transformer-xl, model.schedule.warmup: 100}
  GPT-2: {ckpt_path: "hf:openai-community/gpt2", data.unwrap: false, data.keep_licence: true}
  SmolLM2-135M: {ckpt_path: "hf:HuggingFaceTB/SmolLM2-135M", data.unwrap: false, data.keep_licence: true}
probes: [*blimp, {probe: Geometry, probe.tokens: 2000}]
