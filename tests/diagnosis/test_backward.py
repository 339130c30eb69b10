"""Errors of the backward pass."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import batchscope as bs
from faulty_code import fault_of, finishes, watched_fault
from toys import plain_task, points, squared_error

# Without it, as in torch 2.6, a fault can't say which tensor was overwritten.
SHOWS_SAVED = hasattr(torch._C._autograd.SavedTensor, "data")


def adds_in_place(model, batch):
    hidden = model[:2](batch[0])
    hidden += 1
    return model[2](hidden).square().mean()


def writes_beside_a_view(model, batch):
    hidden = model[0](batch[0])
    hidden[:, :2].sigmoid_()
    hidden[:, 2:] *= 2
    return hidden.mean()


def clamps_a_weight(model, batch):
    loss = squared_error(model, batch).mean()
    with torch.no_grad():
        model[2].weight.clamp_(-1, 1)
    return loss


@pytest.mark.parametrize(
    ("loss", "told", "line"),
    [
        (adds_in_place, "of tanh needs its output (8×8), which add_ has", "hidden += 1"),
        (writes_beside_a_view, "which mul_ has", "hidden[:, 2:] *= 2"),
        (clamps_a_weight, "needs 2.weight, which clamp_ has", "model[2].weight.clamp_(-1, 1)"),
    ],
)
def test_the_line_that_overwrote_a_saved_tensor(loss, told, line):
    task = plain_task(loss)
    for fault in fault_of(bs.Run(task, epochs=1, batch_size=8)), watched_fault(task):
        assert (told if SHOWS_SAVED else told.partition("which")[2]) in fault.headline
        assert (fault.samples, fault.suspects) == ((), ())
        assert fault.notes[0].endswith(line)


def test_a_layer_that_works_in_place():
    task = plain_task()
    task.model.insert(2, nn.ReLU(inplace=True))
    for fault in bs.check(task).faults[0], watched_fault(task):
        assert (fault.layer, fault.help[0]) == ("2", "give layer 2 (ReLU) inplace=False")


def gan_fault(retains):
    nets = nn.ModuleDict({"g": nn.Sequential(nn.Linear(4, 4), nn.Tanh()), "d": nn.Linear(4, 1)})
    optimizer = torch.optim.SGD(nets["d"].parameters(), 0.1)
    with pytest.raises(bs.TrainingError) as caught, bs.watch(nets, DataLoader(points(), 8)) as run:  # noqa: PT012
        for noise, _ in run.batches():
            fake = nets["g"](noise)
            score = nets["d"](fake).mean()
            score.backward(retain_graph=retains)
            optimizer.step()
            (-(score if retains else nets["d"](fake).mean())).backward()
    return caught.value.fault


@pytest.mark.skipif(not SHOWS_SAVED, reason="this torch hides a saved tensor once it has changed")
def test_an_update_between_a_forward_and_its_backward_pass():
    fault = gan_fault(retains=True)
    assert "needs d.weight, which optimizer.step() has since modified" in fault.headline
    assert fault.notes[0].endswith(": optimizer.step()")


def test_two_backward_passes_through_one_generator():
    fault = gan_fault(retains=False)
    assert "a second time through the graph of `fake`" in fault.headline
    assert fault.notes[0].endswith("score.backward(retain_graph=retains)")


class Stateful(nn.Module):
    def __init__(self, detaches, state=None):
        super().__init__()
        self.lstm, self.detaches, self.state = nn.LSTM(1, 1, batch_first=True), detaches, state

    def forward(self, inputs):
        outputs, state = self.lstm(inputs, self.state)
        self.state = tuple(part.detach() for part in state) if self.detaches else state
        return outputs


def stateful_task(*given):
    return bs.Task(Stateful(*given), torch.randn(48, 5, 1), lambda model, x: F.mse_loss(model(x), x))


def test_a_state_that_is_not_detached():
    task = stateful_task(False)
    (checked,) = bs.check(task).faults
    run = bs.Run(task, epochs=1, batch_size=8)
    for fault in checked, fault_of(run), watched_fault(stateful_task(False)):
        assert ("from an earlier step" in fault.headline, "state[0]`" in str(fault)) == (True, True)
    task.model.detaches, task.model.state = True, None
    assert finishes(run)


def test_a_retained_graph_is_no_cure_for_that():
    fault = watched_fault(stateful_task(False), retain_graph=True)
    assert ("from an earlier step" in fault.headline, "was retained" in str(fault)) == (True, True)


def test_a_loop_may_detach_the_models_state_itself():
    task = stateful_task(False, (torch.zeros(1, 16, 1),) * 2)
    with bs.watch(model := task.model, DataLoader(task.train, 16)) as run:
        for batch in run.batches():
            model.state = tuple(part.detach() for part in model.state)
            task.loss(model, batch).backward()
    assert bs.check(run.task).faults == []


@pytest.mark.parametrize("size", [1, 12])
def test_a_state_for_one_batch_size_is_checked_at_that_size(size):
    task = stateful_task(True, (torch.zeros(1, size, 1),) * 2)
    report = bs.check(task)
    assert (report.faults, f"so {size} was used" in str(report)) == ([], True)
    assert [fault.severity for fault in bs.check(task, batch_size=5).faults] == ["error"]


def test_a_dataset_that_was_computed_with_a_graph():
    task = plain_task()
    task.train = TensorDataset(nn.Linear(4, 4)(points().tensors[0]).tanh(), points().tensors[1])
    assert "`dataset.tensors[0]`" in fault_of(bs.Run(task, epochs=1, batch_size=8)).headline
