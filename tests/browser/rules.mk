.PHONY: notebooks browser

# One thread each, here and below: kernels whose threads fight for the cores are tens of times slower.
notebooks: .venv/test.installed
	OMP_NUM_THREADS=1 BATCHSCOPE_SHORT=1 pytest -n auto --maxprocesses 4 --dist loadscope --nbval-lax --nbval-current-env notebooks

browser: .venv/test.installed
	OMP_NUM_THREADS=1 pytest -n 2 tests/browser
