"""Models whose forward pass needs every rank. Run as a script under torchrun, it trains a sharded one."""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Subset

import batchscope as bs
import error_log
from toys import points, seeded, squared_error


class Synced(nn.Module):
    """Talks to the other ranks as SyncBatchNorm does, which itself refuses a CPU."""

    def forward(self, values):
        if dist.is_initialized():
            dist.all_reduce(total := values.detach().mean(0))
            return values - total / dist.get_world_size()
        return values - values.detach().mean(0)


def fails_at_13(sample):
    if torch.equal(sample[0], points(33)[13][0]):
        raise OSError("it is broken")
    return sample


def synced_task():
    model = seeded(lambda: nn.Sequential(nn.Linear(4, 1), Synced()))
    return bs.Task(model, points(33), squared_error, val=points(5), transforms=[fails_at_13])


def sharded(model):
    from torch.distributed.fsdp import fully_shard

    for layer in (model[0], model[3], model):
        fully_shard(layer)
    return model


def new_model():
    return seeded(lambda: nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1)))


def own_share():
    return Subset(points(80), range(dist.get_rank(), 80, dist.get_world_size()))


def own_loop(is_watched):
    model, loader, seen = sharded(new_model()), DataLoader(own_share(), 4), None
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    with bs.watch(model, loader, "own", layers_every=2) if is_watched else nullcontext() as run:
        for epoch in range(3):
            for batch in run.batches() if run else loader:
                loss = nn.functional.mse_loss(model(batch[0])[:, 0], batch[1])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                if run:
                    run.log(loss=loss)
            with torch.no_grad():
                score = model(points().tensors[0]).mean()
            if run:
                run.log(val_mean=score)
                seen = views(run) if epoch == 1 and not dist.get_rank() else seen
    return whole_weights(model), seen


def whole_weights(model):
    return [
        weight.full_tensor().tolist()
        for weight in model.state_dict().values()
        if hasattr(weight, "full_tensor")
    ]


def views(run):
    """Tries every view, on one rank alone."""
    batch, seen = run.batch(3), {}
    seen["batch"] = [batch.is_original, batch.losses_are_recorded, [each.index for each in batch.samples]]
    seen["steps"] = [len(run.history[name].values) for name in ("loss", "lr", "shard_grad_norm")]
    seen["reader"] = [stage.name for stage in run.reader(3).stages]
    seen["layers"] = [layer.title for layer in run.layers()]
    seen["said"] = {
        "diagnose": repr(run.diagnose()),
        "check": repr(bs.check(run.task)),
        "note": run._caveats[0],
    }
    for view in (run.shapes, run.hardest, run.weights):
        try:
            view()
        except RuntimeError as error:
            seen["said"][view.__name__] = str(error)
    return seen


def lightning(is_watched):
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = new_model()

        def configure_model(self):
            sharded(self.net)

        def training_step(self, batch):
            return nn.functional.mse_loss(self.net(batch[0])[:, 0], batch[1])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 0.01)

    callback, module = bs.callbacks.Lightning("lightning"), Module()
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    strategy = pl.pytorch.strategies.ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=strategy,
        max_epochs=3,
        callbacks=[callback] * is_watched,
        **quiet,
    )
    trainer.fit(module, DataLoader(points(80), 4))
    return whole_weights(module), is_watched and [callback.run.step, callback.run.batch(3).is_original]


def with_a_nan():
    model, data = sharded(new_model()), points(16)
    data.tensors[0][9] = torch.nan
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    try:
        with bs.watch(model, DataLoader(data, 4), "nan") as run:
            for batch in run.batches():
                (loss := squared_error(model, batch).mean()).backward()
                optimizer.step()
                run.log(loss=loss)
    except bs.TrainingError as error:
        return [
            error.fault.step,
            [each.index for each in error.fault.suspects],
            "sharded" in error.fault.text,
        ]
    return None


if __name__ == "__main__":
    error_log.install()
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    plain, (watched, seen) = own_loop(False)[0], own_loop(True)
    results = {"same": plain == watched, "seen": seen, "nan": with_a_nan()}
    plain, (watched, seen) = lightning(False)[0], lightning(True)
    results["lightning"] = [plain == watched, *seen]
    if not dist.get_rank():
        Path("results.json").write_text(json.dumps(results))
    dist.barrier()
    sys.stdout.flush()
    os._exit(0)
