# Does CosReg open a small BERT's cone, and do its sentence vectors then follow people's ratings better?
base:
  init_from: &bert "hf:google/bert_uncased_L-2_H-128_A-2"
  data.path: $DATA/prose-en/sherlock_holmes.txt
  model.optimizer.lr: 0.0001  # better on validation than 0.0005
  model.optimizer.fused: true
  trainer.max_epochs: 2
arms:
  fine-tuned: {}
  CosReg 1: {model.regularizers+: CosReg}
  CosReg 100: {model.regularizers+: CosReg, model.regularizers.gamma: 100}
  pretrained: {ckpt_path: *bert}
seeds: [1, 2, 3]
probes:
  - probe: SentenceSimilarity
    probe.path: $DATA/stsb/stsb-en-test.csv
    probe.fit_on: [$DATA/stsb/stsb-en-dev.csv]
  - {probe: Geometry, probe.tokens: 2000}
