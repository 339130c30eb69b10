"""Models that can't run on one rank alone: those with a layer like SyncBatchNorm, and sharded ones."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import batchscope as bs
from distributed import collectives
from faulty_code import blamed, fault_of
from toys import trained


def test_a_layer_that_talks_to_other_ranks_hangs_no_check_evaluation_or_fault():
    run = bs.Run(collectives.synced_task(), epochs=2, batch_size=8, processes=2, hang_seconds=30)
    assert blamed(fault_of(run)) == [13]
    run.skip()
    assert "run.set(least_batch=" in fault_of(run).headline  # the last batch has one sample for two ranks
    run.set(least_batch=1)
    assert len(trained(run).history["val_loss"].values) == 2


@pytest.mark.skipif(not hasattr(torch.cpu.Stream, "record_event"), reason="this torch's FSDP2 needs a GPU")
def test_under_fsdp2_a_watched_loop_and_a_callback_give_curves_and_batches_and_change_nothing():
    command = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, *command, collectives.__file__],
        env=environment,
        capture_output=True,
        text=True,
        timeout=230,
    )
    assert done.returncode == 0, done.stderr[-6000:]
    results = json.loads(Path("results.json").read_text())
    seen = results["seen"]
    assert results["same"]
    assert (seen["batch"], seen["steps"]) == ([True, True, [12, 13, 14, 15]], [20, 20, 20])
    assert (seen["reader"][0], len(seen["layers"])) == ("read", 4)
    assert [name for name, text in seen["said"].items() if "shard" in text] == [
        "diagnose",
        "check",
        "note",
        "shapes",
        "hardest",
        "weights",
    ]
    assert results["nan"] == [2, [9], True]
    assert results["lightning"] == [True, 30, True]
