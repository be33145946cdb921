# One target for each table and grid of results.md. Finished runs are not trained again.

AFHQ ?= afhq
R := runs/results
PY := $(BIN)/python
FIGURES := docs/figures
FIT := $(POLYMORPH) fit --evaluation.every_kimg 0
FOOTWEAR := $(FIT) --config footwear.yaml
FROM_PARENT := --parent runs/footwear/parent.safetensors

RESULTS := $(addprefix results-,footwear baselines shapes scarce pets applications sensorium ablations pets-sensorium)
.PHONY: $(RESULTS)
$(RESULTS): .venv/installed-extras

results-footwear:
	$(FOOTWEAR)
	$(POLYMORPH) test --config footwear.yaml
	$(PY) tests/benchmarks/covering.py runs/footwear
	$(POLYMORPH) sample runs/footwear $(R)/samples --seeds 0-9
	cp $(R)/samples/grid.png $(FIGURES)/footwear.png

results-baselines: results-footwear
	for seed in 0 1 2; do \
	    $(FOOTWEAR) $(FROM_PARENT) --kimg 24 --seed $$seed --out $(R)/baselines/ours-$$seed && \
	    $(FOOTWEAR) $(FROM_PARENT) --kimg 24 --seed $$seed --out $(R)/baselines/no-morph-$$seed \
	        --config no-morph.yaml || exit; \
	done
	for name in plain-heads conditional-finetuned freezed; do \
	    $(FOOTWEAR) $(FROM_PARENT) --kimg 24 --config $$name.yaml --out $(R)/baselines/$$name || exit; \
	done
	$(FOOTWEAR) --kimg 24 --config conditional.yaml --out $(R)/baselines/conditional
	$(POLYMORPH) compare $(R)/baselines/* --out $(R)/compared
	cp $(R)/compared/grid.png $(FIGURES)/baselines.png

results-shapes:
	$(POLYMORPH) demo
	$(FIT) --config shapes.yaml --config freezed.yaml --parent runs/demo/run/parent.safetensors --out $(R)/shapes-freezed
	$(POLYMORPH) compare runs/demo/run $(R)/shapes-freezed --out $(R)/compared
	cp runs/demo/samples/grid.png $(FIGURES)/shapes.png
	$(PY) tests/benchmarks/labels.py runs/demo/run $(FIGURES)/shapes-masks.png

SCARCE := $(FOOTWEAR) --config scarce-sandals.yaml --kimg 12
results-scarce: results-footwear
	$(SCARCE) $(FROM_PARENT) --out $(R)/scarce/ours
	$(SCARCE) $(FROM_PARENT) --config no-augment.yaml --out $(R)/scarce/no-augment
	$(SCARCE) --config single.yaml --data.domains sandal --out $(R)/scarce/single
	$(POLYMORPH) compare $(R)/scarce/* --out $(R)/compared

results-pets:
	$(FIT) --config pets.yaml --data.root $(AFHQ)
	$(POLYMORPH) test --config pets.yaml --picture $(FIGURES)/pets-nearest.png
	$(POLYMORPH) sample runs/pets $(R)/samples --seeds 0-9 --truncation 0.7
	cp $(R)/samples/grid.png $(FIGURES)/pets.png

ENCODERS := $(FIT) --config encoder.yaml --add-to runs/footwear --out $(R)/encoders
SHIPPED := $(R)/footwear.safetensors
results-applications: results-footwear results-sensorium
	test -e $(SHIPPED) || { $(ENCODERS) && \
	    $(ENCODERS) --kimg 16 --model.lr 0.007 --model.latent_weight 0.1 && \
	    $(POLYMORPH) export $(R)/encoders $(SHIPPED) --discriminators --half; }
	$(POLYMORPH) test $(SHIPPED) --translations 200
	$(PY) tests/benchmarks/translation.py $(SHIPPED) runs/footwear-sensorium $(FIGURES)/both.png
	$(FOOTWEAR) --add-to $(SHIPPED) --data.root builtin:bags --data.domains bag --kimg 16 --out $(R)/bags
	$(POLYMORPH) test $(R)/bags --data.root builtin:footwear+bags --samples 500 --translations 0 --evaluation.judge_steps 60
	$(PY) tests/benchmarks/figures.py $(SHIPPED) $(R)/bags runs/footwear-sensorium $(FIGURES)

results-sensorium:
	$(FIT) --config footwear-sensorium.yaml
	$(FIT) --config footwear-sensorium.yaml --data.conditioning silhouette --kimg 4 --out $(R)/silhouette
	for run in runs/footwear-sensorium $(R)/silhouette; do $(POLYMORPH) test $$run --samples 900 || exit; done

results-ablations:
	for letter in a b c d e; do \
	    $(FIT) --config shapes-sensorium.yaml --config ablation-$$letter.yaml --out $(R)/ablations/$$letter || exit; \
	done
	$(POLYMORPH) compare $(R)/ablations/* --out $(R)/compared
	cp $(R)/compared/grid.png $(FIGURES)/ablations.png

results-pets-sensorium:
	$(FIT) --config pets-sensorium.yaml --data.root $(AFHQ)
	$(POLYMORPH) test --config pets-sensorium.yaml --picture $(FIGURES)/pets-sensorium.png
