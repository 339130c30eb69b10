"""Tests the galleries of a detection dataset and of a model's mistakes in the browser."""

import re

from playwright.sync_api import expect

from scenes import write_voc

JUDGED = """
from types import SimpleNamespace

found = [SimpleNamespace(boxes=each.boxes, labels=each.labels, scores=[0.9, 0.9]) for each in data]
found[3].scores = [0.9, 0.4]
bs.detection.judge(found, data)
"""


def test_a_dataset_pages_and_filters_and_its_mistakes_follow_the_slider(notebook, tmp_path):
    folder = write_voc(tmp_path / "data", val=range(15))
    page = notebook(f"import batchscope as bs\n(data := bs.detection.load({str(folder)!r}))", JUDGED)
    page.run_all()
    gallery, mistakes = page.output(0), page.output(1)
    expect(gallery.locator(".bs-card img")).to_have_count(12)
    gallery.get_by_label("Next page").click()
    expect(gallery.locator(".bs-card img")).to_have_count(3)
    gallery.get_by_label("Class").select_option("red")
    expect(gallery).to_contain_text(
        f"{page.evaluate_python('sum(2 in each.labels for each in data)')} images"
    )

    expect(mistakes).to_contain_text("0 images")
    mistakes.get_by_label("Confidence").fill("0.5")
    expect(mistakes.locator(".bs-card")).to_contain_text("1 miss")
    expect(mistakes.get_by_role("button", name="predicted as (background): 1")).to_be_visible()
    expect(mistakes).to_contain_text("1 miss in 1 image")
    mistakes.locator(".bs-card img").click()
    expect(mistakes.locator(".bs-enlarged")).to_contain_text(
        re.compile(r"scene_11.png.*miss \(yellow.*correct \(green.* 90%")
    )
    expect(mistakes.get_by_role("combobox", name="Sample")).to_have_value("scene_11.png")
