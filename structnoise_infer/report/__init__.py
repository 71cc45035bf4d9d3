"""Pieces of self-contained HTML pages: text, plots and pictures, with no script and no outside file."""

from structnoise_infer.report.markup import Html, banner, gallery, heading, page, paragraph, table
from structnoise_infer.report.pictures import diverging, grey, picture, png
from structnoise_infer.report.plots import Series, histogram, line_plot

__all__ = [
    "Html",
    "Series",
    "banner",
    "diverging",
    "gallery",
    "grey",
    "heading",
    "histogram",
    "line_plot",
    "page",
    "paragraph",
    "picture",
    "png",
    "table",
]
