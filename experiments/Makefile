# The experiments of docs/results.md. From the repository's root, with nextword installed:
#
#     make -f experiments/Makefile lineage
#
# Experiments share their runs, and an interrupted one goes on where it stopped. Each prints its figures, and
# most write RUNS/NAME.html and their charts in RUNS/NAME.

PTB ?= ptb
TREES ?= $(error Set TREES to a file of the Penn Treebank's WSJ sample)
PAIRS ?= $(error Set PAIRS to a folder of Marvin and Linzen's minimal pairs)
BOOK ?= $(error Set BOOK to a file of raw text)
BLIMP ?= $(error Set BLIMP to the folder of BLiMP's JSON Lines files)
DATA ?= $(error Set DATA to the folder that holds wikitext-2, prose-en, naturalstories and syntaxgym)
RATINGS ?=
RUNS ?= runs/experiments
SEEDS ?= 1 2 3
NEXTWORD ?= nextword

.PHONY: lineage cosreg gradients clipping syntax memory exposure adapters pretrained reading pictures
.SECONDARY:
.SECONDEXPANSION:

runs = $(foreach name,$1,$(foreach seed,$(SEEDS),$(RUNS)/$(name)-$(seed)))
tested = $(addsuffix /test.json,$(call runs,$1))
probed = $(addsuffix /probes/$1.json,$(call runs,$2))
retested = $(foreach setting,$2,$(addsuffix /$(setting).json,$(call runs,$1)))
seed = $(lastword $(subst -, ,$*))
name = $(patsubst %-$(seed),%,$*)
config = $(firstword $(wildcard experiments/configs/$(name).yaml) $(name))
probe = $(NEXTWORD) probe --ckpt_path $(RUNS)/$* --probe $(basename $(@F))
compare = $(NEXTWORD) compare --format markdown --html $(RUNS)/$@.html --charts $(RUNS)/$@

ONE_SEED := $(RUNS)/kneser-ney-1 $(RUNS)/maxent-1 $(RUNS)/nplm-1
NEURAL := rnn gru lstm onlstm transformer transformer-xl
lineage: $(addsuffix /test.json,$(ONE_SEED)) $(call tested,$(NEURAL))
	$(compare) $(^D)

COSREG := lstm lstm-cosreg transformer transformer-cosreg
cosreg: $(call probed,Geometry,$(COSREG))
	$(compare) --probes $(call runs,$(COSREG))

gradients: $(call probed,GradientFlow,rnn gru lstm)
	$(compare) --probes $(call runs,rnn gru lstm)

clipping: $(call tested,rnn-clipped rnn-unclipped)
	grep -H '"nll"' $^  # a perplexity that has overflowed cannot be compared

syntax: $(call probed,Parsing,onlstm) $(call probed,MinimalPairs,lstm onlstm)
	$(compare) --probes $(call runs,lstm onlstm)

MEMORIES := memory-0 memory-8 memory-64 memory-128
RETESTED := $(call retested,transformer,stride-8) $(call retested,transformer-xl,$(MEMORIES))
memory: $(call probed,Context,transformer transformer-xl) $(RETESTED)
	$(compare) --probes $(call runs,transformer transformer-xl)
	$(NEXTWORD) compare --format markdown $(call runs,transformer-xl) $(RETESTED)

EXPOSURE := lstm lstm-scheduled lstm-dagger
exposure: $(call probed,ExposureBias,$(EXPOSURE))
	$(compare) --probes $(call runs,$(EXPOSURE))

ZAREMBA := $(RUNS)/ptb/zaremba-small-1
ADAPTED := $(foreach name,cache dynamic mixed cache-mixed,$(ZAREMBA)/$(name).json)
cache := --model.adapters+=NeuralCache --model.adapters.window 500 --model.adapters.theta 0.5 --model.adapters.weight 0.2
dynamic := --model.adapters+=DynamicEvaluation --model.adapters.lr 1.0 --model.adapters.decay 0.002
mixed := --model.adapters+=Interpolation --model.adapters.runs+=$(RUNS)/kneser-ney-1
cache-mixed := $(cache) $(mixed)
adapters: $(ADAPTED)
	$(NEXTWORD) compare --format markdown $(ZAREMBA) $^

$(ADAPTED): $(ZAREMBA)/test.json $(RUNS)/kneser-ney-1/test.json
	$(NEXTWORD) test --ckpt_path $(@D) $($(basename $(@F))) --output $@

pictures: cosreg gradients memory syntax
	$(NEXTWORD) probe --ckpt_path $(RUNS)/onlstm-1 --probe Parsing --output $(RUNS)/example \
		--probe.text "the president of the bank said that the new rules will help small companies"
	mkdir -p docs/images
	cp $(RUNS)/example/Parsing/tree-1.png docs/images/tree.png
	for name in $(COSREG); do cp $(RUNS)/$$name-1/probes/Geometry/cone.png docs/images/cone-$$name.png; done
	cp $(RUNS)/cosreg/Geometry-spectrum.png docs/images/spectrum.png
	cp $(RUNS)/gradients/GradientFlow-gradient-by-distance.png docs/images/gradients.png
	cp $(RUNS)/memory/Context-loss-by-position.png docs/images/position.png

$(RUNS)/%/test.json:
	if [ -f $(@D)/last.ckpt ]; then $(NEXTWORD) fit --ckpt_path $(@D)/last.ckpt; else \
		$(NEXTWORD) fit --config $(config) --data.path $(PTB) --seed_everything $(seed) --run_dir $(@D); fi
	$(NEXTWORD) test --ckpt_path $(@D)

$(RUNS)/%/probes/Geometry.json: $(RUNS)/%/test.json
	$(probe) $(foreach file,$(RATINGS),--probe.similarity+=$(file))

$(RUNS)/%/probes/GradientFlow.json: $(RUNS)/%/test.json
	$(probe)

$(RUNS)/%/probes/Parsing.json: $(RUNS)/%/test.json
	$(probe) --probe.path $(TREES) --probe.choose_on 914

$(RUNS)/%/probes/MinimalPairs.json: $(RUNS)/%/test.json
	$(probe) --probe.path $(PAIRS) --probe.limit 500 --probe.normalize true

# RECL's group is the two Transformers of one seed.
rival = $(RUNS)/$(filter-out $(name),transformer transformer-xl)-$(seed)
$(RUNS)/%/probes/Context.json: $(RUNS)/%/test.json $$(rival)/test.json
	$(probe) --probe.group+=$(rival) --probe.step 8 --probe.longest 96 --probe.targets 500

JUDGE := $(RUNS)/transformer-xl-$(firstword $(SEEDS))
$(RUNS)/%/probes/ExposureBias.json: $(RUNS)/%/test.json $(JUDGE)/test.json
	$(probe) --probe.judge $(JUDGE) --probe.samples 512

$(RETESTED): $$(@D)/test.json
	$(NEXTWORD) test --ckpt_path $(@D) --model.backbone.$(subst -,=,$(basename $(@F))) --output $@

# Pretrained models beside ours, on one raw text.
gpt2 := openai-community/gpt2
smollm2 := HuggingFaceTB/SmolLM2-135M
BESIDE := $(addprefix $(RUNS)/book/,kneser-ney lstm transformer-xl gpt2 smollm2)
pretrained: $(addsuffix /probed,$(BESIDE))
	$(compare) --probes $(BESIDE)

$(RUNS)/book/%/best.ckpt:
	$(NEXTWORD) $(if $($*),import $($*),fit --config $* --data.tokenizer bpe $(if $(filter kneser-ney,$*),,--trainer.max_epochs 8)) \
		--data.path $(BOOK) --run_dir $(@D)

$(RUNS)/book/%/probed: $(RUNS)/book/%/best.ckpt
	$(NEXTWORD) test --ckpt_path $(@D)
	$(NEXTWORD) probe --ckpt_path $(@D) --probe MinimalPairs --probe.path $(BLIMP) --probe.limit 30
	$(if $(filter kneser-ney,$*),,$(NEXTWORD) probe --ckpt_path $(@D) --probe Geometry --probe.tokens 2000)
	touch $@

# Reading times and SyntaxGym. Our four models learn one text in BPE, which can spell every stimulus.
READERS := $(addprefix $(RUNS)/reading/,kneser-ney lstm onlstm transformer-xl gpt2)
reading: $(addsuffix /probed,$(READERS))

$(RUNS)/reading/text.txt:
	mkdir -p $(@D)
	python experiments/running_text.py $(DATA)/wikitext-2/wiki.train.tokens $(DATA)/prose-en/*.txt > $@

$(RUNS)/reading/%/trained: $(RUNS)/reading/text.txt
	$(if $($*),$(NEXTWORD) import $($*),$(NEXTWORD) fit --config $* --data.tokenizer bpe --data.path $< \
		$(if $(filter kneser-ney,$*),,--trainer.max_epochs 2)) --run_dir $(@D)
	$(if $($*),,$(NEXTWORD) test --ckpt_path $(@D))
	touch $@

$(RUNS)/reading/%/probed: $(RUNS)/reading/%/trained
	$(NEXTWORD) probe --ckpt_path $(@D) --probe SyntaxGym --probe.path $(DATA)/syntaxgym/json
	$(NEXTWORD) probe --ckpt_path $(@D) --probe ReadingTimes --probe.path $(DATA)/naturalstories/processed_wordinfo.tsv \
		--probe.group item --probe.order zone --probe.time meanItemRT
	touch $@
