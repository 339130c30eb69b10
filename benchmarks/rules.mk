.PHONY: bench

bench: .venv/bench.installed
	@python benchmarks/table.py $(ROWS)

# Ultralytics brings opencv-python, which writes over the headless build and needs a desktop's libraries.
.venv/bench.installed: .venv/lab.installed
	$(BIN)/python -m pip install -e '.[bench]'
	$(BIN)/python -m pip uninstall --yes opencv-python
	$(BIN)/python -m pip install --force-reinstall --no-deps opencv-python-headless
	touch $@
