"""The loggers, against the real libraries: W&B offline, and MLflow on a local store."""

import json
import threading
from pathlib import Path

import pytest

import batchscope as bs
from batchscope.loggers.base import Logger
from session.test_hooks import with_run, with_watch
from toys import plain_task


@pytest.fixture
def wandb(monkeypatch, tmp_path):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "SILENT": "true",
        "CONSOLE": "off",
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    yield (library := pytest.importorskip("wandb"))
    library.teardown()


def wandb_records(kind):
    """Reads the records of that kind from the one offline run's file, which is in LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    (file,) = Path("wandb").glob("offline-run-*/*.wandb")
    content, place, records = file.read_bytes(), 7, []
    while place < len(content):
        size, part = int.from_bytes(content[place + 4 : place + 6], "little"), content[place + 6]
        records += [b""] if part in (1, 2) else []
        records[-1] += content[place + 7 : place + 7 + size]
        place += 7 + size
        place += -place % 32768 if -place % 32768 < 7 else 0
    return [getattr(each, kind) for each in map(Record.FromString, records) if each.HasField(kind)]


def wandb_history():
    rows = wandb_records("history")
    return [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in row.item}
        for row in rows
    ]


@pytest.mark.parametrize("train", [with_run, with_watch])
def test_wandb_gets_the_settings_steps_and_scores(wandb, train):
    run = train([bs.loggers.WandB("trial")], folder="first")
    rows = wandb_history()
    assert [(row["step"], row["loss"]) for row in rows[:2]] == list(enumerate(run.history["loss"].values))
    assert (rows[2]["step"], rows[2]["val_loss"]) == (1, run.history["val_loss"].values[0])
    assert (wandb_records("run")[0].project, wandb_records("run")[0].display_name) == ("trial", "first")
    assert "batch_size" in str(wandb_records("config"))
    assert [each.exit_code for each in wandb_records("exit")] == [0]


def test_wandb_uses_the_users_own_run_and_leaves_it_open(wandb):
    with wandb.init(config={"batch_size": "mine"}) as own:
        with_run([bs.loggers.WandB(every=2)])
        assert (wandb.run, own.config["batch_size"], own.config["seed"]) == (own, "mine", 0)
    assert [row["step"] for row in wandb_history() if "loss" in row] == [0]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/store.db"


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    return pytest.importorskip("mlflow")


def logged(mlflow, store, experiment):
    client = mlflow.MlflowClient(store)
    (found,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return found, sorted(
        (each.step, each.value) for each in client.get_metric_history(found.info.run_id, "loss")
    )


@pytest.mark.parametrize("train", [with_run, with_watch])
def test_mlflow_gets_the_settings_steps_and_scores(mlflow, store, train):
    run = train([bs.loggers.MLflow(train.__name__, tracking_uri=store)], folder="first")
    found, losses = logged(mlflow, store, train.__name__)
    assert losses == list(enumerate(run.history["loss"].values))
    assert (found.info.status, found.info.run_name, found.data.params["batch_size"]) == (
        "FINISHED",
        "first",
        "11",
    )
    assert found.data.metrics["val_loss"] == run.history["val_loss"].values[0]
    assert ("AP_50" in found.data.metrics) == (train is with_watch)


def test_a_resumed_run_goes_on_in_the_same_mlflow_run(mlflow, store):
    for steps in (2, 4):
        hooks = [bs.loggers.MLflow("resumed", tracking_uri=store)]
        bs.Run(plain_task(), steps=steps, batch_size=4, folder="run", resume=True, hooks=hooks).train()
    assert [step for step, _ in logged(mlflow, store, "resumed")[1]] == [0, 1, 2, 3]


@pytest.mark.parametrize("train", [with_run, with_watch])
@pytest.mark.parametrize("library", ["wandb", "mlflow"])
def test_a_logger_that_fails_gives_one_warning_and_training_goes_on(library, train, request):
    request.getfixturevalue(library)
    logger = (
        bs.loggers.WandB(mode="nonsense")
        if library == "wandb"
        else bs.loggers.MLflow(tracking_uri="no://where")
    )
    with pytest.warns(bs.BatchscopeWarning, match="has failed") as warned:
        run = train([logger])
    assert (run.state, [each.category for each in warned].count(bs.BatchscopeWarning)) == ("finished", 1)


def test_a_logger_that_hangs_does_not_hold_training_up(monkeypatch):
    class Hanging(Logger):
        def _open(self, run):
            released.wait()

    monkeypatch.setattr("batchscope.loggers.base._LONGEST_WAIT", 0.01)
    released = threading.Event()
    with pytest.warns(bs.BatchscopeWarning, match="has not answered"):
        assert with_run([Hanging("torch", 1)]).state == "finished"
    released.set()


def test_a_missing_library_gets_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr("batchscope.loggers.base.find_spec", lambda _: None)
    with pytest.raises(ModuleNotFoundError, match="pip install wandb"):
        bs.loggers.WandB()
