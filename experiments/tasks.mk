# The tagging, translation and logic figures of docs/results.md. From the repository's root:
#
#     make -f experiments/tasks.mk DATA=FOLDER tagging translation logic
#
# docs/results.md says what FOLDER holds. An interrupted run goes on where it stopped.

DATA ?= $(error Set DATA to the folder of the corpora)
RUNS ?= runs/tasks
SEEDS ?= 1
NEXTWORD ?= nextword

.PHONY: tagging translation logic
.SECONDARY:

multi30k = --data.path $(DATA)/multi30k/tok --data.source de --data.target en --model.bleu_tokenizer none
ewt = --config tagger --data.path $(DATA)/ud-english-ewt
conll2000 = --config tagger --data.path $(DATA)/conll2000
gsdsimp = --config tagger --data.path $(DATA)/ud-chinese-gsdsimp/seg
wnut17 = --config tagger --data.path $(DATA)/wnut17 --trainer.max_epochs 20
attention = --config translation $(multi30k)
no-attention = $(attention) --model.attention false
transformer = --config translation-transformer $(multi30k)
transformer-cosreg = $(transformer) --model.regularizers+=CosReg
lstm = --config logic --data.path $(DATA)/logic
onlstm = $(lstm) --model.backbone ONLSTM --model.backbone.chunk_size 10

tested = $(foreach name,$1,$(foreach seed,$(SEEDS),$(RUNS)/$(name)-$(seed)/test.json))
seed = $(lastword $(subst -, ,$*))
compare = $(NEXTWORD) compare --format markdown --charts $(RUNS)/$@

tagging: $(call tested,ewt conll2000 gsdsimp wnut17)
	for result in $^; do $(NEXTWORD) compare --format markdown $$result; done

translation: $(call tested,attention no-attention transformer transformer-cosreg)
	for run in $(filter $(RUNS)/transformer%,$(^D)); do $(NEXTWORD) probe --ckpt_path $$run --probe Geometry; done
	$(compare) --probes $(^D)

logic: $(call tested,lstm onlstm)
	$(compare) $(^D)

$(RUNS)/%/trained:
	if [ -f $(@D)/last.ckpt ]; then $(NEXTWORD) fit --ckpt_path $(@D)/last.ckpt; else \
		$(NEXTWORD) fit $($(patsubst %-$(seed),%,$*)) --seed_everything $(seed) --run_dir $(@D); fi
	touch $@

$(RUNS)/%/test.json: $(RUNS)/%/trained
	$(NEXTWORD) test --ckpt_path $(@D)
