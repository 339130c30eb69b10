.PHONY: bench

bench: .venv/bench.installed
	@python benchmarks/table.py $(ROWS)

.venv/bench.installed: .venv/lab.installed
	$(BIN)/python -m pip install -e '.[bench]'
	touch $@
