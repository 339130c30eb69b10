from browser.journeys import CELLS, through_plain_widgets


def test_where_anywidget_does_not_load_plain_widgets_take_over(notebook):
    through_plain_widgets(notebook(*CELLS, without=["anywidget"]))
