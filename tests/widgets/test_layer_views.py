"""Tests the layers' heat maps, and the Layers tab in plain widgets and in the HTML report."""

import json

import lxml.html
import numpy as np
import pytest
from torch import nn

import batchscope as bs
from batchscope_widgets.inspector_backend import RunBackend
from batchscope_widgets.layer_maps import MAPS, heat_map, layers_payload
from batchscope_widgets.plain.panels import PlainInspectorPanel
from toys import noisy_run, points, seeded, squared_error, trained
from widgets.plain_widgets import all_named, html_of, named

NAME = "<script>$\\oops$"


class Residual(nn.Sequential):
    def forward(self, inputs):
        return inputs + 0.1 * super().forward(inputs)


@pytest.fixture
def run():
    """A run of 181 layers, of which one ReLU is dead."""
    model = seeded(
        lambda: nn.Sequential(
            *(Residual(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 4)) for _ in range(60)), nn.Linear(4, 1)
        )
    )
    model[40][0].bias.data -= 99
    model[40]._modules = dict(zip(["0", NAME, "2"], model[40], strict=True))
    task = bs.Task(model, points(), squared_error)
    return trained(bs.Run(task, steps=2, batch_size=22, workers=0, preflight=False, layers_every=1))


def test_one_layer_shows_in_a_picture_with_fewer_bands_than_layers(run):
    axes = run.layers().plot().axes[0]
    mesh = axes.collections[0]  # whose array is flat in an old matplotlib
    levels = mesh.get_array().reshape(len(mesh.get_coordinates()) - 1, -1)[:, -1]
    assert len(levels) < 181 / 3
    assert np.flatnonzero(levels == 1).tolist() == [121 // 4]
    labels = {label.get_text(): label.get_weight() for label in axes.get_yticklabels()}
    assert labels[f"40.{NAME}"] == "bold"


def test_every_heat_map_is_json_with_levels_from_0_to_1(run):
    layers = run.layers()
    for name in MAPS:
        json.dumps(layers_payload(layers, name), allow_nan=False)
        levels = heat_map(layers, name).levels
        assert ((levels >= 0) & (levels <= 1 + 1e-6) | np.isnan(levels)).all()
    assert [layers[row].kind for row in heat_map(layers, "dead").rows] == ["ReLU"] * 60


def test_the_browser_is_sent_a_heat_map_again_only_if_there_is_a_new_record():
    run = noisy_run(layers_every=4)
    backend = RunBackend(None, run, print)
    assert "has not trained" in backend.answer("layers", {})["result"]["warnings"][0]
    run.train(4)
    assert backend.answer("layers", {"known": [0]}) == {"result": None}
    run.train(1)
    assert backend.answer("layers", {"known": [0]})["result"]["steps"] == [0, 4]


def test_plain_widgets_lead_from_the_worst_layer_to_its_row_in_the_shape_inspector(run):
    panel = PlainInspectorPanel(run.layers())
    page = html_of(panel)
    assert f"40.{NAME} (ReLU)100% of its units are dead" in page.text_content()
    assert not page.xpath("//script")
    named(panel, "Show").label = "Gradient norm"
    assert html_of(panel).xpath("//img/@src") != page.xpath("//img/@src")
    named(panel, "Open layer").index = 1
    assert html_of(panel).xpath("string(//mark//b)") == f"40.{NAME}"
    assert not all_named(PlainInspectorPanel(bs.open_run(run.folder).layers()), "Open layer")


def test_the_report_has_the_layers_only_if_one_stands_out(run, tmp_path):
    for each, has_layers in ((run, True), (trained(noisy_run()), False)):
        each.report(tmp_path / "report.html")
        page = lxml.html.parse(tmp_path / "report.html").getroot()
        assert ("Layers" in page.xpath("//h2/text()")) == has_layers
        assert (NAME in page.text_content()) == has_layers
