"""Makes garbage collection rare in the tests' processes, where it takes a quarter of torch's import."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
