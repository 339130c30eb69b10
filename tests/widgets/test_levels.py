"""Tests the view levels below the canvas: plain ipywidgets and pictures."""

import io
from types import SimpleNamespace

import pytest
from PIL import Image

import batchscope as bs
from batchscope.detection.galleries import DatasetGallery
from batchscope.utils import display
from batchscope_widgets import figure, static_output
from batchscope_widgets.image_grid import make_image_grid
from batchscope_widgets.plain.panels import PlainGalleryPanel, PlainInspectorPanel
from scenes import write_voc
from toys import noisy_run
from widgets.plain_widgets import html_of, named

TEXTS = ["<script>alert(1)</script>", "$x$", "=1+1", '"><img src=x>']


def test_the_view_is_set_by_a_call_or_else_by_the_environment(monkeypatch):
    monkeypatch.setattr(display, "_chosen", None)
    monkeypatch.setenv("BATCHSCOPE_VIEW", "text")
    assert display.chosen_view() == "text"
    monkeypatch.setenv("BATCHSCOPE_VIEW", "png")
    with pytest.raises(ValueError, match=r"BATCHSCOPE_VIEW must be one of 'auto', .*, not 'png'"):
        display.chosen_view()
    display.set_view("picture")
    assert display.chosen_view() == "picture"
    with pytest.raises(ValueError, match="The view must be one of"):
        display.set_view("Canvas")


@pytest.mark.parametrize("seconds_a_picture", [0.001, 0.06, 2.0])
def test_pictures_take_a_small_share_of_the_time_however_slow_they_are(monkeypatch, seconds_a_picture):
    clock = SimpleNamespace(now=0.0, drawing=0.0)

    def png(_plot, _history, _marks):
        clock.now += seconds_a_picture
        clock.drawing += seconds_a_picture

    monkeypatch.setattr(static_output, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(figure.LivePlot, "png", png)
    monkeypatch.setattr(static_output, "marks_of", lambda _run: [])
    run = SimpleNamespace(step=0, state="running", history=noisy_run().history, _best_step=None)
    renderer = static_output.PlotRenderer(run)
    while clock.now < 600:
        run.step, clock.now = run.step + 1, clock.now + 0.25
        renderer.render_if_due()
    assert 5 * seconds_a_picture < clock.drawing < 0.03 * clock.now


def test_a_live_plot_follows_the_curves_as_a_new_one_would():
    run, plot = noisy_run(), figure.LivePlot()
    for steps in (2, 2, 8):  # before the first evaluation, and after it
        run.train(steps)
        kept = plot.png(run.history)
    assert kept == figure.LivePlot().png(run.history)


def test_plain_widgets_keep_users_text_as_text():
    data = bs.sequence.dataset([[text] for text in TEXTS], TEXTS)
    panel = PlainInspectorPanel(
        bs.Run(bs.sequence.classifier(data, hidden=4), steps=1, batch_size=4).batch(0)
    )
    page = html_of(panel)
    assert not page.xpath("//script | //img[@src='x']")
    for text in TEXTS:
        assert text in page.find_class("bs-grid")[0].text_content()
    assert page.find_class("bs-grid")[0].getparent().classes >= {"mathjax_ignore", "tex2jax_ignore"}


def test_a_gallery_pages_filters_and_leads_to_the_reader_in_plain_widgets(tmp_path):
    data = bs.detection.load(write_voc(tmp_path / "data", val=range(15)))
    gallery = PlainGalleryPanel(DatasetGallery(data))
    assert len(html_of(gallery).find_class("bs-card")) == 12
    named(gallery, "Next page").click()
    assert len(html_of(gallery).find_class("bs-card")) == 3
    named(gallery, "Open sample").index = 1
    assert named(gallery, "Sample").label == data.source(12).rpartition("/")[2]
    named(gallery, "Class").label = "red"
    assert f"{sum(2 in each.labels for each in data)} images" in html_of(gallery).text_content()

    grid = Image.open(io.BytesIO(make_image_grid(DatasetGallery(data))))
    assert grid.width == 860
    assert grid.convert("HSV").getextrema()[1][1] > 128  # it has colours, not captions alone
