import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import batchscope as bs
from scenes import small_task
from toys import plain_task, points, squared_error, trained


def run_of(folder, **options):
    def loss(model, batch):
        bs.log(**{"=1+1": 2.0, "损失, $x$": float("nan")})
        return squared_error(model, batch)

    return trained(bs.Run(plain_task(loss, val=points(5)), epochs=2, batch_size=8, folder=folder, **options))


def test_the_history_as_csv_and_as_a_frame(monkeypatch):
    monkeypatch.setattr("batchscope.store.csv_export._ROWS_AT_A_TIME", 4)
    history = bs.open_run(run_of("run").folder).history
    history.to_csv("history.csv")
    rows = list(csv.DictReader(Path("history.csv").read_text("utf-8-sig").splitlines()))
    assert [float(row["loss"]) for row in rows] == history["loss"].values.tolist()
    assert [int(row["step"]) for row in rows if row["val_loss"]] == [2, 5]
    assert (rows[0]["'=1+1"], rows[0]["损失, $x$"]) == ("2.0", "nan")
    frame = history.to_pandas()
    np.testing.assert_array_equal(frame["val_loss"].dropna(), history["val_loss"].values)
    assert (frame.index.name, frame["=1+1"].tolist()) == ("step", [2] * 6)


@pytest.mark.filterwarnings("ignore:No installed font")
def test_a_comparison_lists_only_what_differs():
    runs = [run_of("runs/<b>slow", lr=0.001), run_of("runs/$fast$", lr=0.1, seed=3)]
    comparison = bs.compare("runs")
    assert comparison.settings == {
        "seed": {"$fast$": 3, "<b>slow": 0},
        "lr": {"$fast$": 0.1, "<b>slow": 0.001},
    }
    assert comparison.scores["val_loss"] == bs.compare(runs).scores["val_loss"]
    assert comparison.scores["val_loss"]["$fast$"] == runs[1].history["val_loss"].values[-1]
    assert ("&lt;b&gt;slow" in comparison._repr_html_(), "<b>" in comparison._repr_html_()) == (True, False)
    assert [len(axes.lines) for axes in comparison.plot().axes] == [2] * 4


def test_a_watched_loop_beside_a_run():
    run, task = run_of("run", lr=0.001), plain_task()
    optimizer = torch.optim.SGD(task.model.parameters(), lr=0.05)
    with bs.watch(task.model, DataLoader(task.train, 8), "loop") as loop:
        for batch in loop.batches():
            (loss := squared_error(task.model, batch).mean()).backward()
            optimizer.step()
            with pytest.raises(TypeError, match="needs a name"):
                loop.log(loss)
            loop.log(loss=loss)
    comparison = bs.compare(run, "loop")
    assert comparison.settings["lr"] == {"run": 0.001, "loop": 0.05}
    assert set(comparison.settings) == {"seed", "lr", "steps"}
    assert f"{loop.history['loss'].values.mean():.4g}" in repr(comparison)


@pytest.mark.filterwarnings("ignore:No installed font")
def test_files_are_written_into_new_folders():
    run = run_of("run")
    run.history.to_csv("tables/new/history.csv")
    assert Path("tables/new/history.csv").read_text("utf-8-sig").startswith("step,")
    run.report("pages/report.html")
    assert "val_loss" in Path("pages/report.html").read_text("utf-8")


def test_runs_of_one_name_are_told_apart_and_a_folder_with_none_is_refused():
    assert list(bs.compare([run_of("a/run"), run_of("b/run")]).runs) == ["a/run", "b/run"]
    with pytest.raises(bs.RunFolderError, match="There is no run in"):
        bs.compare("elsewhere")


def test_a_comparison_sees_augmentation_pretraining_and_layers():
    flip = bs.detection.transforms.Flip()
    plain = trained(bs.Run(small_task(), steps=1, batch_size=4, folder="plain"))
    flipped = trained(bs.Run(small_task(augment=[flip]), steps=1, batch_size=4, folder="flipped"))
    torch.save(plain.task.model.state_dict(), "weights.pt")
    tuned = trained(bs.Run(small_task(pretrained="weights.pt"), steps=1, batch_size=4, folder="tuned"))
    assert list(bs.compare(plain, flipped).settings) == ["augment"]
    assert "weights.pt" in bs.compare("plain", tuned).settings["pretrained"]["tuned"]

    (relu := plain_task()).model[1] = torch.nn.ReLU()
    runs = [
        trained(bs.Run(task, steps=1, batch_size=8, folder=name))
        for name, task in {"a": plain_task(), "b": relu}.items()
    ]
    assert bs.compare(runs).settings == {"layer 1": {"a": "Tanh()", "b": "ReLU()"}}


def test_a_comparison_shows_chinese_as_it_is_written():
    runs = [
        trained(bs.Run(bs.sequence.classifier(data, data, hidden=4), steps=2, batch_size=2))
        for data in (bs.sequence.dataset([text, "再见"], ["天气", text]) for text in ("下雨", "晴天"))
    ]
    text = repr(bs.compare(runs))
    assert ("\\u" in text, "晴" in text, "val_loss, last" in text) == (False, True, True)


def test_the_best_scores_stand_beside_the_last():
    scores = {3: 3.0, 6: 1.0, 9: 2.0}
    task = plain_task(
        val=points(5), evaluate=lambda model, batches: {"mae": scores[run.step]}, best=("mae", "min")
    )
    (run := bs.Run(task, epochs=3, batch_size=8, folder="run", preflight=False)).train()
    comparison = bs.compare(run)
    assert (comparison.scores, comparison.best_scores) == ({"mae": {"run": 2.0}}, {"mae": {"run": 1.0}})
    bs.open_run("run").report("report.html")
    assert "<td>mae</td><td>2</td><td>1</td>" in Path("report.html").read_text("utf-8")
