"""A page and its text. Every `str` is escaped; only `Html` passes as markup."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Literal, NewType

from structnoise_infer.ownership import FileKind

Html = NewType("Html", str)
Tone = Literal["good", "bad", "unsure"]

_GENERATOR = '<meta name="generator" content="structnoise">'
# The first release wrote no such tag, so its pages are known by their style.
_FIRST_STYLE = r"</title><style>\nbody \{ font: 15px/1\.5 system-ui, sans-serif; color: #1c2430;"
PAGE = FileKind.starting(
    "a report", rf'<!doctype html>\n<html lang="en"><head>.*({_GENERATOR}|{_FIRST_STYLE})'.encode()
)

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 62rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.5rem .25rem 0;
  border-bottom: 1px solid #dde2e8 }
th, td:not(:last-child) { overflow-wrap: normal } td:first-child { white-space: nowrap }
figure { margin: 0; max-width: 100% } figcaption { font-size: .87rem; color: #4d5866; max-width: 30rem }
img { image-rendering: pixelated } img, svg { display: block; max-width: 100%; height: auto }
.gallery { display: flex; flex-wrap: wrap; gap: 1.2rem; margin: 1rem 0 }
.banner { padding: .7rem 1rem; border-left: .4rem solid; margin: 1rem 0 }
.banner strong { font-size: 1.2rem } .banner ul { margin: .3rem 0 0; padding-left: 1.2rem }
.good { background: #e8f5ec; border-color: #1e7d3c } .bad { background: #fcebea; border-color: #b9261c }
.unsure { background: #fdf4dc; border-color: #a87400 }
"""


def page(title: str, *parts: Html) -> bytes:
    """A whole document, in UTF-8."""
    text = (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">{_GENERATOR}'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{escape(title)}</h1>\n" + "\n".join(parts) + "\n</body></html>\n"
    )
    # A file name need not be valid Unicode.
    return text.encode(errors="replace")


def heading(text: str) -> Html:
    return Html(f"<h2>{escape(text)}</h2>")


def paragraph(text: str) -> Html:
    return Html(f"<p>{escape(text)}</p>")


def banner(tone: Tone, headline: str, points: Iterable[str] = ()) -> Html:
    return Html(
        f'<div class="banner {tone}"><strong>{escape(headline)}</strong><ul>{_each("li", points)}</ul></div>'
    )


def table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> Html:
    head = f"<tr>{_each('th', header)}</tr>" if header else ""
    return Html(f"<table>{head}" + "".join(f"<tr>{_each('td', row)}</tr>" for row in rows) + "</table>")


def figure(content: Html, caption: str) -> Html:
    return Html(f"<figure>{content}<figcaption>{escape(caption)}</figcaption></figure>")


def gallery(*figures: Html) -> Html:
    """Figures side by side, wrapped to the page's width."""
    return Html(f'<div class="gallery">{"".join(figures)}</div>')


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
