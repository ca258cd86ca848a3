"""Displayed maths in the book's prose is marked as a definition or a premise, or else the checker confirms it."""

from pathlib import Path

import pytest

from mlemap.notes.document import BlockKind
from mlemap.notes.extraction import load_document
from mlemap.notes.pipeline import check_document

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("book/**/*.md"), *ROOT.glob("book/*.ipynb")])


def find_unconfirmed_steps(page):
    """A bare "λ = 1/2" is a definition to the checker, so that alone confirms nothing."""
    document = load_document(page)
    unconfirmed_steps = list(document.omissions)
    for result in check_document(document):
        if result.block.kind is BlockKind.DISPLAY_MATH and not result.block.mark:
            steps = [checked.step for checked in result.steps]
            is_confirmed = all(step.verdict in ("proved", "agrees", "assumed") for step in steps)
            if not is_confirmed or all(step.detail == "definition" for step in steps):
                verdicts = [(step.verdict, step.detail) for step in steps]
                unconfirmed_steps.append((str(result.block.get_location()), result.block.text.strip(), verdicts))
    return unconfirmed_steps


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_displayed_maths_is_marked_or_confirmed(page):
    assert find_unconfirmed_steps(page) == []


@pytest.mark.parametrize(
    ("prose", "passes"),
    [
        (r"$$\log e^{-w^2} = -w^2$$", True),
        ("<!-- definition -->\n\n$$\nR = w^2\n$$", True),
        (r"$$\log e^{-w^2} = w^2$$", False),
        (r"$$\lambda = 1/2$$", False),
        (r"$$a \oplus b = c$$", False),
        (r"$$w^2$$", False),
    ],
)
def test_only_marked_or_true_displays_pass(tmp_path, prose, passes):
    (page := tmp_path / "page.md").write_text(prose, encoding="utf-8")
    assert (not find_unconfirmed_steps(page)) == passes
