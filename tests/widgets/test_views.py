"""Tests the views that need no kernel: the terminal, plots, and what is sent to the browser."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchscope as bs
from batchscope.store.history import History, Series
from batchscope_widgets.curves import SeriesSender, downsample
from batchscope_widgets.ipykernel_internals import CommPump, allows_stdin
from batchscope_widgets.main_thread import call_later
from toys import noisy_run, plain_task, run_python, squared_error, trained


def test_a_terminal_gets_a_bar_and_the_scores(capsys):
    noisy_run().train()
    out, err = capsys.readouterr()
    assert out == ""
    assert "epoch 3/3 100%" in err
    assert "step 12: val_loss" in err


def test_the_plot_has_every_curve_and_takes_names_as_text():
    task = plain_task(
        lambda model, batch: {"$\\oops$": squared_error(model, batch), "_other": 0.5}, val=plain_task().train
    )
    figure = bs.open_run(trained(bs.Run(task, epochs=2, batch_size=8)).folder).plot()
    legend = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert legend == ["loss", "val_loss", "$\\oops$", "_other", "best checkpoint"]
    assert [axes.get_title(loc="left") for axes in figure.axes] == ["Loss", "Learning rate"]
    assert figure._repr_png_()[1:4] == b"PNG"


def test_a_run_with_no_steps_can_be_plotted():
    assert noisy_run().plot()._repr_png_()[1:4] == b"PNG"


@given(st.integers(1, 100_000), st.floats(0, 1), st.sampled_from([-9.0, 9.0]))
def test_downsampling_keeps_a_spike(length, where, height):
    values = np.random.default_rng(0).random(length)
    values[spike := int(where * (length - 1))] = height
    points = downsample(Series(np.arange(length), values), 200)
    assert len(points) <= 202
    assert points.values[points.steps == spike].tolist() == [height]


def test_the_browser_is_sent_only_what_is_new_or_was_rewound():
    history = History()
    history.declare("loss", "loss")
    history.extend("loss", np.arange(120_000), np.ones(120_000))
    sender = SeriesSender(history, 0)

    def sent(step):
        return [(message["from"], len(buffers[0]) // 8) for message, buffers in sender.messages(step)]

    assert sent(119_000) == [(0, 50_000), (50_000, 50_000), (100_000, 19_000)]
    assert sent(120_000) == [(118_999, 1001)]
    history.rewind(70)
    history.append(70, {"loss": 2.0})
    assert sent(71) == [(70, 1)]


def test_a_kernel_without_the_private_api_is_noticed():
    assert not CommPump(object()).can_deliver
    assert allows_stdin(object())
    call_later(0, pytest.fail)


def test_training_needs_no_jupyter():
    blocked = "['IPython', 'ipykernel', 'ipywidgets', 'anywidget', 'matplotlib']"
    assert run_python(
        f"import sys; sys.modules.update(dict.fromkeys({blocked})); print(trained(noisy_run()).state)"
    ).endswith("finished\n")


def test_progress_follows_from_the_newest_steps():
    run = noisy_run()
    run.train(6)
    progress, seconds = run.progress, run.history["step_seconds"].values
    assert (progress.epoch, progress.epochs, progress.steps) == (2, 3, 12)
    assert progress.samples_per_second == pytest.approx(22 / 4 / seconds.mean())
    assert progress.seconds_left >= 6 * seconds.mean()
    assert 0 < progress.waiting_share < 1
