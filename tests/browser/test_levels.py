from browser.journeys import CELLS, through_pictures, through_plain_widgets


def test_where_anywidget_does_not_load_plain_widgets_take_over(notebook):
    through_plain_widgets(notebook(*CELLS, without=["anywidget"]))


def test_where_no_widget_loads_a_picture_updates_in_place(notebook):
    through_pictures(notebook(*CELLS, without=["anywidget", "@jupyter-widgets"]))
