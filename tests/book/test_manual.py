"""The examples in the README and the manual produce the output that they show."""

import doctest
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("book/**/*.md")])


def count_failures(markdown, name):
    # A closing fence ends an example's output, as a blank line would.
    text = re.sub(r"(?m)^ *```.*$", "", markdown)
    examples = doctest.DocTestParser().get_doctest(text, {}, name, name, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.DocTestRunner(verbose=False, optionflags=flags).run(examples).failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_doctest_examples_pass(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert count_failures(page.read_text(encoding="utf-8"), page.name) == 0


def test_incorrect_example_fails():
    assert count_failures("```pycon\n>>> 1 + 1\n2\n```\n", "right") == 0
    assert count_failures("```pycon\n>>> 1 + 1\n3\n```\n", "wrong") == 1
