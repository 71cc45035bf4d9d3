import re
from xml.etree import ElementTree

import imagecodecs
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from structnoise_infer import report
from structnoise_infer.report import Series


def test_text_stays_text():
    text = '"><script>µ&'
    plot = report.line_plot([Series(text, [0, 1], [0, 1])], text, x_label=text, y_label=text)
    parts = report.heading(text), report.paragraph(text), report.table([[text]], [text]), plot
    picture = report.picture(report.grey(np.eye(2), 0, 1), text)
    page = report.page(text, *parts, picture, report.banner("bad", text, [text])).decode()
    assert "<script" not in page
    assert page.count("&quot;&gt;&lt;script&gt;µ&amp;") == 15


def test_pictures_hold_the_right_colours():
    plane = np.array([[-9, -1, 0, 1, np.nan]])
    assert report.grey(plane, -1, 1)[0, :4, 0].tolist() == [0, 0, 128, 255]
    pixels = imagecodecs.png_decode(report.png(report.diverging(plane, 1)))[0]
    assert pixels.argmax(axis=1)[[0, 3, 4]].tolist() == [2, 0, 1]
    assert pixels[2].tolist() == [255, 255, 255]


def test_a_curve_spans_the_axes_and_breaks_at_gaps():
    series = Series("a", range(5), [1, 10, 0, 100, 1000])
    plot = report.line_plot([series], "", x_label="", y_label="", log_y=True)
    path = ElementTree.fromstring(plot).findall(".//path")[-1].get("d")
    assert re.findall("[ML]", path) == list("MLML")
    heights = [float(y) for y in re.findall(r" ([\d.]+)", path)]
    assert np.allclose(np.diff(heights), heights[1] - heights[0], atol=0.2)
    assert heights[0] > heights[-1]


@given(st.lists(st.floats(width=32), max_size=5), st.booleans())
def test_any_values_give_a_well_formed_plot(values, log_y):
    plot = report.line_plot([Series("a", values, values, dots=True)], "", x_label="", y_label="", log_y=log_y)
    ElementTree.fromstring(plot)
    assert "nan" not in plot and "inf" not in plot
