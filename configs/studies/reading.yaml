# Reading times and SyntaxGym. Give --data.path what running_text.py, beside this file, prints.
base: {data.tokenizer: bpe, trainer.max_epochs: 2}
arms:
  Kneser-Ney: {config: kneser-ney}
  LSTM: {config: lstm}
  ON-LSTM: {config: onlstm}
  Transformer-XL: {config: transformer-xl}
  GPT-2: {ckpt_path: "hf:openai-community/gpt2"}
probes:
  - {probe: SyntaxGym, probe.path: $DATA/syntaxgym/json}
  - probe: ReadingTimes
    probe.path: $DATA/naturalstories/processed_wordinfo.tsv
    probe.group: item
    probe.order: zone
    probe.time: meanItemRT
