"""The review of labels in standard ipywidgets."""

import batchscope as bs
from batchscope_widgets.plain.labels import PlainLabelsPanel
from texts import SMALL, topics
from toys import trained


def test_each_decision_moves_on_to_the_next_suspect_across_pages():
    issues = trained(
        bs.Run(bs.sequence.classifier(topics(), **SMALL), epochs=2, batch_size=16)
    ).label_issues()
    panel = PlainLabelsPanel(issues)
    for action in ["keep"] * 12 + ["relabel"]:
        panel._decide(action)
    assert [each.sample for each in issues.decisions] == list(issues.samples[:13])
    assert issues.decisions[-1].label == issues.suggested[12]
    panel._move_by(-1)
    assert "relabelled as" in panel._card.value
