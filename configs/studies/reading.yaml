# Reading times and SyntaxGym. Give --data.path what running_text.py, beside this file, prints.
base:
  data.unwrap: false  # the file as it stands, with its end held out
  data.keep_licence: true
  data.hold_out: end
  data.tokenizer: bpe
  data.shift: false
  trainer.max_epochs: 2
arms:
  Kneser-Ney: {config: kneser-ney}
  LSTM: {config: lstm, model.schedule.warmup: 30}
  ON-LSTM: {config: onlstm, model.schedule.warmup: 30}
  Transformer-XL: {config: transformer-xl, model.schedule.warmup: 100}
  GPT-2: {ckpt_path: "hf:openai-community/gpt2", data.unwrap: false, data.keep_licence: true}
probes:
  - {probe: SyntaxGym, probe.path: $DATA/syntaxgym/json}
  - probe: ReadingTimes
    probe.path: $DATA/naturalstories/processed_wordinfo.tsv
    probe.group: item
    probe.order: zone
    probe.time: meanItemRT
