"""`seq2seq` with its defaults on a language of SIGMORPHON 2021's grapheme-to-phoneme task.

python benchmarks/g2p.py path/to/g2p fre          scores the development file, for tuning
python benchmarks/g2p.py path/to/g2p fre --test   also scores the test file, with the best checkpoint
"""

import argparse
import tempfile
import time
from pathlib import Path

import batchscope as bs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("language")
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--epochs", type=int, default=60)
    options, started = parser.parse_args(), time.perf_counter()
    names = ["train", "dev", *["test"] * options.test]
    train, *held_out = (bs.sequence.load(options.data / f"{options.language}_{name}.tsv") for name in names)
    with tempfile.TemporaryDirectory() as folder:
        task, evaluation = bs.sequence.seq2seq(train, held_out[0]), bs.Evaluation(every="5 epochs")
        run = bs.Run(task, epochs=options.epochs, batch_size=64, evaluation=evaluation, folder=folder)
        run.train()
        print(f"Trained in {time.perf_counter() - started:.0f} s.")
        for name, data in zip(names[1:], held_out, strict=True):
            # The shared task's word error rate is the share of words that have any wrong phone.
            print(
                f"{name}: word error rate {100 - 100 * run.evaluate(data, which='best')['exact_match']:.1f}"
            )


if __name__ == "__main__":
    main()
