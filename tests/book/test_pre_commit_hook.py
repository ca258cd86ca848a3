import re
from pathlib import Path

from mlemap.notes.extraction import FORMAT_BY_SUFFIX
from mlemap.notes.linter.runner import DIRECTORY_SUFFIXES

HOOKS = Path(__file__).parents[2] / ".pre-commit-hooks.yaml"


def test_hook_selects_the_same_files_as_a_directory():
    pattern = re.search(r"files: (.*)", HOOKS.read_text(encoding="utf-8"))[1]
    assert [suffix for suffix in FORMAT_BY_SUFFIX if re.search(pattern, f"a{suffix}")] == DIRECTORY_SUFFIXES
