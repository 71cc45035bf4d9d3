"""The manual's links resolve, its examples run, and it names every option."""

import csv
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
import typer

from structnoise_infer import Settings
from structnoise_infer.cli import app
from structnoise_infer.results.record import Channel, Record
from structnoise_infer.synthetic import scmos_noise, tissue

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md"), *ROOT.glob("models/*/README.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)$", BLOCK.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", text_of(page)))
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def run_page(name, cli, languages=("sh", "python")):
    """Run a page's examples in order, and give back the names that its Python made."""
    names = {}
    for language, code in BLOCK.findall(text_of(DOCS / name)):
        if language not in languages:
            continue
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            finished = cli(*arguments)
            assert (program, finished.code) == ("structnoise", 0), finished.err
    return names


@pytest.fixture
def newcomer(tmp_path, monkeypatch):
    """An empty folder, and the default model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STRUCTNOISE_MODEL")


@pytest.fixture
def scans(newcomer, rng):
    """The files that the pages speak of."""
    Path("day1").mkdir()
    for name in ("scan.tif", "day1/a.tif", "day1/b.tif"):
        tifffile.imwrite(name, tissue(rng, (64, 64)) + scmos_noise(rng, (64, 64)))
    labels = np.zeros((64, 64), np.uint8)
    labels[8:24, 8:24] = 1
    tifffile.imwrite("labels.tif", labels)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n[1](#a-b) [2](page.md#c) ![3](gone.png) [4](https://x)\n```sh\n# c\n```\n")
    assert broken_links(page) == ["page.md#c", "gone.png"]


def test_the_tutorial_measures_the_true_wall(newcomer, cli):
    labels = run_page("tutorial.md", cli)["labels"]
    for name in re.findall(r"`(clean/\S+)`", text_of(DOCS / "tutorial.md")):
        assert Path(name).exists()
    (row,) = csv.DictReader(text_of(Path("wall.csv")).splitlines())
    clean = tissue(np.random.default_rng(0), labels.shape)
    truth = clean[labels == 1].mean() - clean[labels == 2].mean()
    assert row["fit"] == "passed"
    assert abs(float(row["mean"]) - truth) < 4 * float(row["sd"]) < truth / 2


def test_the_measuring_page_runs(scans, cli):
    names = run_page("measuring.md", cli)
    (row,) = csv.DictReader(text_of(Path("cells.csv")).splitlines())
    assert float(row["mean"]) == pytest.approx(names["rows"][0].mean, abs=1e-5)
    assert all(f"`{column}`" in text_of(DOCS / "measuring.md") for column in row)


def test_the_python_of_the_reference_runs(scans, cli):
    assert run_page("inputs.md", cli, ["python"])["volume"].shape == (2, 64, 64)
    assert run_page("denoising.md", cli, ["python"])["outcome"].status == "written"
    assert run_page("results.md", cli, ["python"])["corner"].shape == (16, 16)


def test_every_key_of_the_record_and_every_setting_is_in_the_manual():
    for page, names in (
        ("results.md", Record.__struct_fields__ + Channel.__struct_fields__),
        ("denoising.md", Settings.__dataclass_fields__),
    ):
        assert [name for name in names if f"`{name}`" not in text_of(DOCS / page)] == []


@pytest.mark.parametrize("command", ["denoise", "watch", "measure", "check"])
def test_every_option_is_in_the_manual(command):
    pages = ("denoising.md", "facility.md", "measuring.md", "checks.md")
    named = set(re.findall(r"--[a-z-]+", "".join(text_of(DOCS / page) for page in pages)))
    options = {one.opts[0] for one in typer.main.get_command(app).commands[command].params}
    assert {option for option in options if option.startswith("--")} - named == set()
