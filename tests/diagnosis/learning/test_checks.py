"""Each check names a bug that was planted for it. `test_healthy.py` has the programs without one."""

import random
import re
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

import batchscope as bs
from diagnosis.learning.parts import (
    BATCH_SIZE,
    WORDS,
    Transformer,
    accuracy,
    blobs,
    checks_of_any_model,
    convnet,
    counting,
    cross_entropy,
    mlp,
    shuffled,
    squares,
    stripes,
    trained,
    watched,
)

BUGS = {}


def bug(kind, says):
    """Registers a program whose report must have that kind of fault, or a remark if `kind` is `None`."""
    return lambda program: BUGS.setdefault(program.__name__, (program, kind, says))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def run_of(model=None, data=None, loss=cross_entropy, *, task=(), **options):
    task = bs.Task(mlp() if model is None else model, blobs() if data is None else data, loss, **dict(task))
    return trained(task, 0, **{"steps": 60, "preflight": False, **options})


def with_middle(*layers):
    return nn.Sequential(nn.Linear(8, 32), *layers, nn.Linear(32, 4))


def own_loop(step, model=None, *, loader=None, epochs=3, after_epoch=lambda run: None):
    """Watches a loop in which `step(loss, optimizer)` does the backward pass and the update."""
    model = model or mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with bs.watch(model, loader or shuffled(blobs()), epochs=epochs) as run:
        for _ in range(epochs):
            for batch in run.batches():
                step(loss := cross_entropy(model, batch), optimizer)
                run.log(loss=loss)
            after_epoch(run)
    return run


def usual_step(loss, optimizer):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def mapped(data, inputs=lambda x: x, labels=lambda y: y):
    return TensorDataset(inputs(data.tensors[0]), labels(data.tensors[1]))


def regression(scale=1.0):
    x = torch.randn(320, 8)
    return TensorDataset(x, scale * x[:, :3].sum(1, keepdim=True))


def squared_error(model, batch):
    return F.mse_loss(model(batch[0]), batch[1])


def per_token(model, batch):
    return F.cross_entropy(model(batch[0]).flatten(0, 1), batch[1].flatten())


# The update


@bug("no_gradient", r"layer 0 get no gradient.*\.detach\(\)")
def detached():
    return run_of(with_middle(nn.ReLU(), Apply(lambda x: x.detach())))


@bug("constant_loss_term", "a term of the loss has no gradient")
def detached_penalty():
    return run_of(loss=lambda model, batch: cross_entropy(model, batch) + model[0].weight.data.norm())


@bug("zero_gradient", "round.*not differentiable")
def rounded():
    return run_of(with_middle(Apply(torch.round)))


@bug("gradients_not_cleared", "never cleared")
def no_zero_grad():
    return own_loop(lambda loss, optimizer: (loss.backward(), optimizer.step()))


@bug("no_updates", r"optimizer.step\(\) is never called")
def no_step():
    return own_loop(lambda loss, optimizer: (optimizer.zero_grad(), loss.backward()))


@bug("no_updates", r"zero_grad\(\) clears them between")
def cleared_too_soon():
    return own_loop(lambda loss, optimizer: (loss.backward(), optimizer.zero_grad(), optimizer.step()))


@bug("not_in_optimizer", "layer 2 get gradients but never move")
def head_replaced_later():
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    model[2] = nn.Linear(32, 4)
    return watched(model, blobs(), cross_entropy, optimizer, epochs=2)


@bug("unregistered_weights", r"1\.function are used but not registered")
def layer_in_a_list():
    return run_of(with_middle(Apply(partial(lambda layers, x: layers[0](x), [nn.Linear(32, 32)]))))


@bug("updates_lost", "rounded away")
def half_precision_weights():
    model, data = mlp().bfloat16(), mapped(blobs(), torch.Tensor.bfloat16)
    return watched(model, data, cross_entropy, torch.optim.SGD(model.parameters(), 1e-3), epochs=3)


@bug(None, "a new optimizer is created for each update")
def optimizer_in_the_loop():
    model = mlp()
    return own_loop(lambda loss, _: usual_step(loss, torch.optim.SGD(model.parameters(), 0.1)), model)


@bug("learning_rate_collapsed", "fell from 0.01")
def decay_per_step():
    return run_of(schedule=lambda step, total: 0.1 ** (step // 2))


@bug("diverging_loss", "diverging")
def diverges():
    return run_of(mlp(), lr=40.0, optimizer=torch.optim.Adam)


@bug("learning_rate_too_high", "(?s)of 3 is too high.*a copy that was trained")
def high_learning_rate():
    return run_of(with_middle(nn.ReLU(), nn.Linear(32, 32), nn.ReLU()), lr=3.0)


@bug("learning_rate_too_low", "of 1e-06 is too low")
def low_learning_rate():
    return run_of(lr=1e-6)


@bug("weight_decay_too_high", "weight decay of 5")
def high_weight_decay():
    return run_of(optimizer=partial(torch.optim.SGD, weight_decay=5), lr=0.1)


@bug("momentum_too_high", "momentum is 9")
def momentum_of_nine():
    return run_of(optimizer=partial(torch.optim.SGD, momentum=9), steps=5)


@bug("bad_initialisation", "layer 0.*all began at 0.1")
def equal_weights():
    model = mlp()
    for name, weight in model.named_parameters():
        nn.init.constant_(weight, 0.1 if "weight" in name else 0)
    return run_of(model, optimizer=torch.optim.SGD, lr=0.1)


@bug("dropout_too_high", "drops 98%")
def keep_probability_as_dropout():
    return run_of(with_middle(nn.ReLU(), nn.Dropout(0.98)))


@bug("frozen_weights", "layers 0, 1 are frozen")
def frozen_bottleneck():
    model = nn.Sequential(nn.Linear(8, 32), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 4))
    model[1].weight.data *= 0.02
    model[:2].requires_grad_(False)
    return run_of(model)


@bug("missing_activation", "only one linear function")
def linear_throughout():
    x = torch.randn(640, 2)
    return run_of(
        nn.Sequential(nn.Linear(2, 32), nn.Linear(32, 2)), TensorDataset(x, (x.prod(1) > 0).long()), steps=100
    )


@bug("exploding_gradients", "gradients explode")
def steep_loss():
    def loss(model, batch):
        return 3000 * cross_entropy(model, batch)

    return run_of(loss=loss, optimizer=torch.optim.SGD, lr=0.1, steps=40, model=with_middle(nn.Tanh()))


@bug("loop_at_fault", "clipped or scaled down")
def clipped_to_nothing():
    model = mlp()

    def step(loss, optimizer):
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1e-4)
        optimizer.step()

    return own_loop(step, model)


@bug("vanishing_gradients", "gradients vanish")
def many_sigmoids():
    layers = [layer for _ in range(8) for layer in (nn.Sigmoid(), nn.Linear(32, 32))]
    return run_of(with_middle(*layers), optimizer=torch.optim.SGD)


@bug("dead_units", "100% of the ReLU units after layer 0")
def dead_relus():
    model = mlp()
    nn.init.constant_(model[0].bias, -30)
    return run_of(model)


@bug("saturated_units", "tanh after layer 0")
def saturated_tanh():
    model = with_middle(nn.Tanh())
    nn.init.constant_(model[0].bias, 12)
    return run_of(model, optimizer=torch.optim.SGD)


@bug("trains_in_eval_mode", "since step 20")
def never_back_to_train_mode():
    model = with_middle(nn.ReLU(), nn.Dropout(0.2))
    return own_loop(usual_step, model, after_epoch=lambda run: model.eval())


@bug("evaluates_in_train_mode", "evaluated in train mode")
def no_eval_call():
    model, val = with_middle(nn.ReLU(), nn.Dropout(0.2)), blobs(64)
    score = torch.no_grad()(lambda run: run.log(val_loss=cross_entropy(model, val.tensors)))
    return own_loop(usual_step, model, after_epoch=score)


@bug("dropout_in_eval_mode", "dropout in layer 1 stays on")
def functional_dropout():
    return run_of(with_middle(Apply(lambda x: F.dropout(x.relu(), 0.2))))


@bug("batch_norm_statistics", "momentum is 0.0001")
def slow_batch_norm():
    model = with_middle(nn.BatchNorm1d(32, momentum=1e-4), nn.ReLU())
    return run_of(model, mapped(blobs(), lambda x: x + 8))


# Between the model and the loss


@bug("activation_applied_twice", "(?s)softmax in layer 1.*without the first softmax")
def softmax_twice():
    return run_of(nn.Sequential(mlp(), nn.Softmax(1)))


@bug("activation_on_logits", "tanh in layer 3")
def tanh_on_logits():
    return run_of(mlp().append(nn.Tanh()))


@bug("not_log_probabilities", "raw logits")
def nll_on_logits():
    return run_of(loss=lambda model, batch: F.nll_loss(model(batch[0]), batch[1]), steps=5)


@bug("single_class_softmax", "single output")
def softmax_of_one():
    data = mapped(blobs(), labels=lambda y: (y[:, None] > 1).float())
    return run_of(mlp(outputs=1).append(nn.Softmax(1)), data, squared_error, steps=5)


@bug("targets_out_of_range", "sigmoid in layer 3 limits")
def sigmoid_for_regression():
    return run_of(mlp(outputs=1).append(nn.Sigmoid()), regression(), squared_error)


@bug("swapped_arguments", "swapped")
def target_first():
    return run_of(loss=lambda model, batch: F.cross_entropy(F.one_hot(batch[1], 4).float(), model(batch[0])))


@bug("negated_loss", "sign is wrong")
def negated():
    return run_of(loss=lambda model, batch: -cross_entropy(model, batch), steps=5)


@bug("broadcast_in_loss", "16×1 and a target of shape 16 are broadcast to 16×16")
def column_against_row():
    data = mapped(regression(), labels=torch.squeeze)
    return run_of(mlp(outputs=1), data, lambda model, batch: (model(batch[0]) - batch[1]).square().mean())


@bug("reshape_for_permute", "turns 16×8×4 into 16×4×8")
def view_for_transpose():
    return run_of(with_middle(Apply(lambda x: x.view(-1, 8, 4).view(-1, 4, 8).flatten(1))), steps=5)


@bug("class_axis", "classes on axis 1")
def pixels_flattened_with_their_classes():
    images, masks, _ = squares()

    def loss(model, batch):
        return F.cross_entropy(model(batch[0]).view(-1, 2), batch[1].flatten())

    return run_of(nn.Conv2d(3, 2, 1), TensorDataset(images, masks.long()), loss, steps=5)


@bug("misaligned_targets", "different orders")
def time_first_labels():
    ids = torch.randint(WORDS, (320, 8))
    model = nn.Sequential(nn.Embedding(WORDS, 8), nn.Linear(8, 5))
    return run_of(model, TensorDataset(ids, ids % 5), lambda model, b: per_token(model, (b[0], b[1].T)))


@bug("leak", "depends on another's")
def softmax_over_the_batch():
    return run_of(with_middle(nn.Softmax(0)), steps=5)


@bug("reshape_for_permute", "into 16×.×6, which scrambles")
def heads_merged_without_a_permute():
    """The number of rows varies, so the last layer can't learn where each value has gone."""

    def loss(model, batch):
        rows, labels = (each[:, : 5 + int(batch[1][0, 0]) % 4] for each in batch)
        heads = rows.unflatten(2, (2, 3)).transpose(1, 2)
        return F.cross_entropy(model(heads.reshape(*rows.shape)).transpose(1, 2), labels)

    rows = torch.randn(512, 8, 6)
    return run_of(nn.Linear(6, 6), TensorDataset(rows, rows.argmax(2)), loss, lr=0.05)


@bug("leak", r"(?s)layer +layer.self_attn.*batch_first=True")
def time_first_transformer():
    model, ids = Transformer(False), counting()
    model.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0)
    return run_of(model, TensorDataset(ids, ids.flip(1)), per_token, steps=5)


@bug("sees_future", "with no shift")
def forecast_of_the_present():
    lstm = nn.LSTM(1, 16, batch_first=True)
    model = nn.Sequential(lstm, Apply(lambda result: result[0]), nn.Linear(16, 1))
    series = torch.randn(256, 9, 1)
    return run_of(model, TensorDataset(series, series), squared_error, steps=5)


@bug("sees_future", "not causal")
def no_causal_mask():
    ids = counting()
    return run_of(Transformer(False), TensorDataset(ids[:, :-1], ids[:, 1:]), per_token, steps=5)


@bug("sees_future", "with no shift")
def unshifted_labels():
    ids = counting()
    return run_of(Transformer(True), TensorDataset(ids, ids), per_token, steps=5)


@bug("target_in_inputs", "feature 8")
def label_among_the_features():
    x, y = regression().tensors
    return run_of(mlp(9, 1), TensorDataset(torch.cat([x, y], 1), y), squared_error, steps=20)


@bug("dead_units", "100% of the ReLU units")
def dead_relu_on_the_one_output():
    model = mlp(8, 1).append(Apply(lambda x: x[:, 0].relu()[:, None]))
    nn.init.constant_(model[-2].bias, -5)
    return run_of(model, mapped(regression(), labels=torch.abs), squared_error)


@bug("ignores_input", "lost at softmax in layer 1")
def softmax_over_one_value():
    return run_of(with_middle(Apply(lambda x: x[..., None].softmax(-1).squeeze(-1))))


@bug("no_better_than_constant", "can overfit one batch")
def labels_shuffled_apart():
    return run_of(data=mapped(blobs(3200), labels=lambda y: y[torch.randperm(len(y))]), steps=200)


# The data


@bug("constant_inputs", "(?s)is zero.*from to_whole_numbers on")
def cast_to_integers():
    def to_whole_numbers(sample):
        return sample[0].mul(0.9).long().float(), sample[1]

    return run_of(convnet(), stripes(), task={"transforms": [to_whole_numbers]}, steps=5)


@bug("input_scale", "feature 7 is the largest")
def one_huge_feature():
    return run_of(data=mapped(blobs(), lambda x: x * torch.tensor([1] * 7 + [5000])))


@bug("target_scale", "targets are not normalised")
def huge_targets():
    return run_of(mlp(outputs=1), regression(1e5), squared_error)


@bug("one_token_dominates", "same id, 1,")
def mostly_unknown():
    ids = torch.randint(2, WORDS, (640, 12))
    ids[:, 1:-1] = 1
    model = nn.Sequential(nn.Embedding(WORDS, 8), Apply(lambda x: x.mean(1)), nn.Linear(8, 4))
    return run_of(model, TensorDataset(ids, torch.randint(4, (640,))))


@bug("scrambled_images", "H×W×C was reshaped")
def channels_last_reshaped():
    images = torch.rand(160, 1, 1, 3) + 0.05 * torch.rand(160, 8, 8, 3)
    return run_of(convnet(), TensorDataset(images.view(160, 3, 8, 8), torch.randint(3, (160,))), steps=5)


@bug("annotations_not_moved", "mirror flips the image and leaves the mask unchanged")
def image_flipped_alone():
    def mirror(sample):
        return sample[0].flip(-1), sample[1]

    def loss(model, batch):
        return F.binary_cross_entropy_with_logits(model(batch[0]), batch[1])

    return run_of(
        nn.Conv2d(3, 1, 1), TensorDataset(*squares()[:2]), loss, task={"transforms": [mirror]}, steps=5
    )


@bug("one_label", "in all 320 samples")
def all_one_class():
    return run_of(data=mapped(blobs(), labels=torch.zeros_like))


@bug("one_class_per_batch", "not shuffled")
def sorted_by_class():
    data = blobs()
    return watched(mlp(), Subset(data, data.tensors[1].argsort().tolist()), cross_entropy, shuffle=False)


@bug("nothing_to_learn", "all their labels are -100")
def answers_cut_off():
    ids = counting()
    labels = ids[:, 1:].clone()
    labels[::3] = -100
    return run_of(Transformer(True), TensorDataset(ids[:, :-1], labels), per_token, steps=20)


@bug("padding_in_loss", "padding, with the id 0")
def padding_counted():
    ids = F.pad(torch.randint(1, WORDS, (320, 3)), (0, 5))
    return run_of(Transformer(False), TensorDataset(ids, (ids % 3 + 1) * (ids > 0)), per_token, steps=5)


class Noisy(Dataset):
    def __init__(self, noise):
        self.data, self.noise = blobs(), noise

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return self.data[index][0] + 0.1 * self.noise(), self.data[index][1]


def forked_loader(data, **options):
    return DataLoader(data, BATCH_SIZE, True, num_workers=2, multiprocessing_context="fork", **options)


@bug("generator_copied_to_workers", "Generator of its own")
def one_generator_for_all_workers():
    loader = forked_loader(Noisy(np.random.default_rng(0).random))
    return own_loop(usual_step, loader=loader, epochs=1)


@bug("generator_copied_to_workers", "Random of its own")
def one_python_generator_for_all_workers():
    return own_loop(usual_step, loader=forked_loader(Noisy(random.Random(0).random)), epochs=1)


@bug("generator_copied_to_workers", "RandomState of its own")
def one_random_state_for_all_workers():
    return own_loop(usual_step, loader=forked_loader(Noisy(np.random.RandomState(0).rand)), epochs=1)


@bug("fixed_seed_in_workers", "np.random the same seed in every epoch")
def seeded_by_the_workers_number():
    loader = forked_loader(Noisy(np.random.rand), worker_init_fn=np.random.seed)
    return own_loop(usual_step, loader=loader, epochs=2)


@bug("fixed_seed_in_workers", "torch the same seed in every worker")
def one_seed_for_all_workers():
    data = Noisy(lambda: torch.rand(()))
    loader = forked_loader(data, worker_init_fn=lambda _: torch.manual_seed(0))
    return own_loop(usual_step, loader=loader, epochs=1)


@bug("fixed_seed_in_reader", "seed of np.random")
def seeded_for_each_sample():
    return run_of(data=Noisy(lambda: np.random.seed(0) or np.random.rand()), steps=5)


@bug("same_order_each_epoch", "set_epoch")
def no_set_epoch():
    sampler = torch.utils.data.DistributedSampler(data := blobs(), 1, 0)
    return own_loop(usual_step, loader=DataLoader(data, BATCH_SIZE, sampler=sampler))


# Validation


@bug("validation_mismatch", "on another scale")
def validation_not_scaled():
    return run_of(task={"val": mapped(blobs(96), lambda x: 10 * x)})


@bug("validation_classes_renumbered", "0 → 3")
def other_class_numbers():
    return run_of(task={"val": mapped(blobs(96), labels=lambda y: 3 - y)})


@bug("validation_unrelated", "no better than a constant")
def a_vocabulary_for_each_split():
    def texts(count, vocabulary):
        labels = torch.randint(4, (count,))
        return TensorDataset(vocabulary[10 * labels[:, None] + torch.randint(10, (count, 5))], labels)

    model = nn.Sequential(nn.EmbeddingBag(40, 8), nn.Linear(8, 4))
    return run_of(model, texts(640, torch.arange(40)), task={"val": texts(128, torch.randperm(40))}, lr=0.05)


@bug("validation_overlap", "50 of 100 validation samples")
def overlapping_splits():
    data = blobs()
    return run_of(data=Subset(data, range(270)), task={"val": Subset(data, range(220, 320))}, steps=5)


@bug("validation_overlap", "50 of 100 validation samples")
def overlapping_splits_in_a_watched_loop():
    model, data = mlp(), blobs()
    val = TensorDataset(*data[220:])
    loader = shuffled(Subset(data, range(270)))
    return own_loop(
        usual_step, model, loader=loader, after_epoch=lambda run: run.log(score=accuracy(model, val))
    )


@bug("validation_loss_not_finite", "(?s)sample itself has NaN.*41 .validation")
def nan_in_validation():
    val = blobs(64)
    val.tensors[0][41, 2] = torch.nan
    return run_of(task={"val": val})


@bug(None, r"overfitting.*those of step \d+")
def overfits():
    return run_of(mlp(width=128), blobs(48, 0.7), task={"val": blobs(200, 0.7)}, steps=90)


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_named(name):
    program, kind, says = BUGS[name]
    report = program().diagnose(seconds=60)
    texts = [str(each) for each in report.faults if each.kind == kind] if kind else report.remarks
    assert any(re.search(says, each) for each in texts), str(report)
    assert kind or not report.faults


def test_each_check_has_a_planted_bug():
    only_remarks = {"optimizer_rebuilt", "overfitting"}
    assert {each.kind for each in checks_of_any_model()} - only_remarks == {
        kind for _, kind, _ in BUGS.values()
    } - {None}
