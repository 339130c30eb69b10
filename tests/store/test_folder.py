import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import batchscope as bs
from batchscope.session.summary import settings_of
from batchscope.store.events import SkipEvent
from batchscope.store.folder import FORMAT
from batchscope.store.journal import Journal
from batchscope.utils.sample_ref import SampleRef
from toys import noisy_run, outcome, seeded, trained

FORMATS = Path(__file__).parent / "formats"
KEPT_BY_DROPOUT = [2, 6, 7, 9, 10, 11, 12, 14, 15]  # under the torch that wrote those folders


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_folder_of_each_format_opens_and_trains_on_to_the_same_end(version):
    """`formats/<version>` is `noisy_run()` after 7 of its 12 steps. It is never written again."""
    shutil.copytree(FORMATS / str(version), "old")
    assert json.loads(Path("old/run.json").read_text())["batchscope_format"] == version
    saved = bs.open_run("old")
    assert (saved.state, saved.step, len(saved.history["val_loss"])) == ("paused", 7, 2)
    losses = saved.history["loss"].values.tolist()
    resumed = trained(noisy_run(folder="old", resume=True))
    assert (resumed.step, resumed.history["loss"].values[:7].tolist()) == (12, losses)
    assert resumed.batch(3).warnings == ()
    if seeded(lambda: torch.dropout(torch.ones(16), 0.5, True)).nonzero()[:, 0].tolist() != KEPT_BY_DROPOUT:
        return  # this build of torch draws other masks, so a new run is another run
    # Not bit for bit: another processor, or another torch, rounds differently.
    torch.testing.assert_close(
        outcome(resumed.folder)["history"],
        outcome(trained(noisy_run()).folder)["history"],
        rtol=0.02,
        atol=0.02,
    )


def test_the_findings_and_layer_statistics_of_format_2_open():
    """It is a linear layer and a softmax on large inputs. Its finding of `input_scale` was dismissed."""
    saved = bs.open_run(shutil.copytree(FORMATS / "2-with-findings", "old"))
    found = [(each.kind, each.step, each.layer) for each in saved.findings]
    assert found == [("activation_applied_twice", 19, "1")]
    assert saved.layers().steps.tolist() == [0, 10, 20]
    assert saved.layers()["0"].grad_norm == pytest.approx([9.312e-14, 8.446e-10, 1.785e-8], rel=1e-3, abs=0)


def test_the_recorded_losses_best_step_and_description_of_format_2_open():
    """It is `plain_task` with a mean for its loss, after two epochs. Its checkpoints have been taken out."""
    saved = bs.open_run(shutil.copytree(FORMATS / "2-with-losses", "old"))
    details = saved._journal.details(1)
    assert details.losses_are_from_graph
    assert details.sample_losses.mean() == pytest.approx(saved.history["loss"].values[1])
    assert (saved._best_step, settings_of(saved)["parameters"]) == (6, 49)


def test_a_newer_format_is_refused():
    settings = noisy_run().folder / "run.json"
    settings.write_text(json.dumps({**json.loads(settings.read_text()), "batchscope_format": FORMAT + 1}))
    with pytest.raises(bs.RunFolderError, match=rf"has format {FORMAT + 1}.*Upgrade"):
        bs.open_run(settings.parent)


def test_opening_the_parent_folder_points_to_the_newest_run():
    folder = noisy_run().folder
    with pytest.raises(bs.RunFolderError, match=f"newest run inside it is {folder}"):
        bs.open_run("runs")


def test_someone_elses_checkpoints_are_left_alone():
    Path("mine/checkpoints").mkdir(parents=True)
    Path("mine/checkpoints/best.pt").touch()
    for _ in range(2):
        with pytest.raises(bs.RunFolderError, match="holds no run, yet has checkpoints"):
            noisy_run(folder="mine")
    assert Path("mine/checkpoints/best.pt").exists()


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("executed").absolute(),)


def test_nothing_in_a_checkpoint_is_executed():
    run = noisy_run()
    run.train(2)
    torch.save({"step": 2, "model": Payload()}, run.folder / "checkpoints/step-00000002.pt")
    with pytest.warns(bs.BatchscopeWarning, match="can't be read"):
        bs.open_run(run.folder).weights()
    assert not Path("executed").exists()


def test_a_users_model_is_not_for_load_model():
    with pytest.raises(bs.RunFolderError, match=r"not a built-in one.*load_state_dict"):
        bs.load_model(trained(noisy_run()).folder)


@given(st.lists(st.sampled_from(["step", "step", "rewind", "tear", "follow"]), max_size=40))
def test_a_journal_reads_back_what_was_written_through_rewinds_and_torn_writes(tmp_path_factory, actions):
    path = tmp_path_factory.mktemp("journal")
    writer, follower, expected = Journal(path), Journal(path), []
    for value, action in enumerate(actions):
        if action == "step":
            writer.record(len(expected), {"loss": value}, {"loss": "loss"})
            expected.append(value)
        elif action == "rewind":
            del expected[len(expected) // 2 :]
            writer.rewind(len(expected))
        writer.flush()
        if action == "tear":
            for name in ("numbers.bin", "events.jsonl"):
                with (path / name).open("ab") as file:
                    file.write(b'{"')
            (writer := Journal(path)).catch_up()
        elif action == "follow":
            follower.catch_up()
    follower.catch_up()
    for journal in (writer, follower):
        assert journal.history.between("loss", 0).values.tolist() == expected


def test_events_keep_a_file_name_that_is_not_utf8_and_pass_over_what_a_later_release_adds(tmp_path):
    event = SkipEvent(3, (SampleRef(1, "caf\udce9.jpg"),), (1,))
    (journal := Journal(tmp_path)).add(event)
    journal.flush()
    with (tmp_path / "events.jsonl").open("a") as file:
        file.write(
            '{"event": "later"}\n{"event": "set", "step": 0, "name": "steps", "value": 9, "more": 1}\n'
        )
    (reader := Journal(tmp_path)).catch_up()
    assert (reader.events[0], len(reader.events), reader.overrides.total_steps) == (event, 2, 9)


def test_a_folder_with_shared_frozen_weights_opens_whole_and_generates():
    folder = shutil.copytree(FORMATS / "2-with-frozen-weights", "old")
    weights = bs.open_run(folder).weights()
    assert (sum("lora_" in name for name in weights), len(weights)) == (14, 26)
    pytest.importorskip("transformers", "5")  # which wrote its configuration
    assert bs.load_model(folder).generate("a tea", max_new_tokens=3) == ["\b\b\b"]
