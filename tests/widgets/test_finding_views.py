"""Tests how findings and reports show: in a terminal, in plain widgets and in the HTML report."""

import signal
from dataclasses import replace

import lxml.html
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import batchscope as bs
from batchscope.store.events import FindingEvent
from batchscope.utils import display
from batchscope_widgets.notebook import NotebookView
from batchscope_widgets.plain.panels import PlainReportPanel
from toys import assert_identical, copy_of, points, seeded, trained
from widgets.plain_widgets import all_named, html_of, named


def cross_entropy(model, batch):
    return F.cross_entropy(model(batch[0]), batch[1])


def softmax_task(loss=cross_entropy):
    """Its model ends in a softmax, which the loss applies again."""
    inputs = points(128).tensors[0]
    model = seeded(lambda: nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 4), nn.Softmax(1)))
    return bs.Task(model, TensorDataset(inputs, inputs.argmax(1)), loss)


def softmax_run(loss=cross_entropy, **options):
    return bs.Run(softmax_task(loss), **{"steps": 24, "batch_size": 32, "lr": 0.01, "workers": 0, **options})


def watched():
    task = softmax_task()
    optimizer = torch.optim.Adam(task.model.parameters(), 0.01)
    with bs.watch(task.model, DataLoader(task.train, 32)) as run:
        for _ in range(6):
            for batch in run.batches():
                optimizer.zero_grad()
                (loss := cross_entropy(task.model, batch)).backward()
                optimizer.step()
                run.log(loss=loss)
    return run


DRIVERS = {"Run": lambda: trained(softmax_run()), "watch": watched}


@pytest.fixture
def dashboard_of(monkeypatch):
    """A function that shows a run in plain widgets, with no kernel, and returns them."""
    monkeypatch.setattr(display, "_chosen", "widgets")
    views = []  # which widgets hold only weakly

    def show(run):
        views.append(view := NotebookView(run, None))
        view.show()
        return view._widget("widgets")

    return show


def headlines(widget):
    return [card.findtext("b") for card in html_of(widget).find_class("bs-fault")]


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_terminal_gets_one_line_for_a_finding(driver, capsys):
    (finding,) = DRIVERS[driver]().findings
    lines = [line for line in capsys.readouterr().err.splitlines() if "softmax" in line.lower()]
    assert lines == [f"finding: {finding.headline} (run.findings has the evidence and the fix)"]


def test_a_resumed_run_does_not_repeat_the_line(capsys):
    first = softmax_run(steps=48)
    first.train(24)
    assert "finding:" in capsys.readouterr().err
    assert trained(softmax_run(steps=48, folder=first.folder, resume=True)).findings == first.findings
    assert "finding:" not in capsys.readouterr().err


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_finding_has_a_card_that_leads_to_its_layer_and_can_be_dismissed(driver, dashboard_of):
    run = DRIVERS[driver]()
    (finding,) = run.findings
    live, saved = dashboard_of(run), dashboard_of(bs.open_run(run.folder))
    assert headlines(live) == headlines(saved) == [finding.headline]
    assert all(line in html_of(saved).text_content() for line in (*finding.notes, *finding.help))
    assert not all_named(saved, "Dismiss") + all_named(saved, "Open in shapes")
    named(live, "Open in shapes").click()
    assert html_of(live).xpath("string(//mark//b)") == "3"
    named(live, "Dismiss").click()
    assert headlines(live) == bs.open_run(run.folder).findings == []


def test_the_diagnose_button_shows_each_fault_once_until_the_report_is_closed(dashboard_of):
    run = trained(softmax_run())
    view = dashboard_of(run)
    named(view, "Diagnose").click()
    assert headlines(view) == [run.findings[0].headline]
    assert "a copy that was trained" in html_of(view).text_content()
    named(view, "Close the report").click()
    assert headlines(view) == [run.findings[0].headline]
    assert "a copy that was trained" not in html_of(view).text_content()


@pytest.mark.parametrize("how", ["button", "interrupt"])
def test_a_diagnosis_shows_its_progress_and_stops_within_a_check(how, dashboard_of, monkeypatch):
    def loss(model, batch):
        if weights and not torch.equal(model[0].weight, weights["0.weight"]):  # a copy is training
            seen.append(html_of(view).find_class("bs-hint")[0].text)
            named(view, "Stop diagnosing").click() if how == "button" else signal.raise_signal(signal.SIGINT)
        return cross_entropy(model, batch)

    monkeypatch.setattr("batchscope_widgets.progress_bars._WIDGET_SECONDS", 0)
    weights, seen, handler = {}, [], signal.getsignal(signal.SIGINT)
    view = dashboard_of(run := trained(softmax_run(loss)))
    weights = copy_of(run.task.model)
    named(view, "Diagnose").click()
    (progress,) = seen
    assert progress.startswith("Diagnosing: ")
    assert "The diagnosis was stopped" in html_of(view).text_content()
    assert_identical(copy_of(run.task.model), weights)
    assert signal.getsignal(signal.SIGINT) is handler
    assert all_named(view, "Diagnose")


@pytest.mark.parametrize(
    "make", [lambda: trained(softmax_run()).diagnose(), lambda: bs.check(softmax_task())]
)
def test_a_report_has_its_remarks_open_and_its_checks_folded(make):
    report = make()
    report.remarks.append("<script>a remark")
    report.not_checked["a claim"] = "of a reason"
    panel = PlainReportPanel(report)
    assert headlines(panel) == [fault.headline for fault in report.faults] != []
    remarks, checked, not_checked = html_of(panel).find_class("bs-section")
    assert [bool(each.get("open")) for each in (remarks, checked, not_checked)] == [True, False, False]
    assert remarks.xpath(".//li/text()") == report.remarks
    assert checked.xpath(".//li/text()") == report.checked
    assert "since of a reason: that a claim" in not_checked.text_content()


def test_the_html_report_has_the_findings_that_are_not_dismissed(tmp_path):
    def findings():
        bs.open_run(run.folder).report(tmp_path / "report.html")
        return lxml.html.parse(tmp_path / "report.html").xpath("//h2[.='Findings']/../section/b/text()")

    run = trained(softmax_run())
    (finding,) = run.findings
    with run._session.writing():
        run._journal.add(FindingEvent(replace(finding, kind="other", headline="<script>x</script>")))
    assert findings() == [finding.headline, "<script>x</script>"]
    run.dismiss(finding)
    assert findings() == ["<script>x</script>"]
