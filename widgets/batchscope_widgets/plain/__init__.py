"""The views from ipywidgets' own parts, for a front end that can't load anywidget."""
