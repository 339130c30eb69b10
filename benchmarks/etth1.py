"""`forecaster` with its defaults on ETTh1, with a look-back of 336 hours and a horizon of 96.

python benchmarks/etth1.py path/to/ETTh1.csv          scores the validation part, for tuning
python benchmarks/etth1.py path/to/ETTh1.csv --test   also scores the test part, with the best checkpoint
"""

import argparse
import tempfile
import time

import batchscope as bs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    rest, test = bs.sequence.series(options.file)[:14_400].split(2880)
    train, val = rest.split(2880)
    for seed in range(options.seeds):
        started = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            task = bs.sequence.forecaster(train, val, lookback=336, horizon=96, seed=seed)
            run = bs.Run(task, epochs=10, batch_size=32, seed=seed, folder=folder)
            run.train()
            print(f"seed {seed}: trained in {time.perf_counter() - started:.0f} s")
            for name, data in [("val", val), *[("test", test)] * options.test]:
                scores = run.evaluate(data, which="best")
                print(
                    name, *(f"{each} {scores[each]:.4f}" for each in ("mse", "mae", "naive_mse", "naive_mae"))
                )


if __name__ == "__main__":
    main()
