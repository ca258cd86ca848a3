"""The build that `make book` runs, in a private copy, against a book of as many chapters that only import libraries."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from subprocess_cost import PROJECT_BIN_DIRECTORY, ProcessCost, measure_process

PROJECT = Path(__file__).resolve().parents[1]
MAX_TIME_RATIO = 3
IMPORTS = "import matplotlib.pyplot, numpy, scipy.stats, sympy"


def copy_book(directory: Path) -> None:
    for name in ("book", "mlemap"):
        shutil.copytree(PROJECT / name, directory / name)
    for file in filter(Path.is_file, PROJECT.iterdir()):
        shutil.copy(file, directory)
    if (PROJECT / "node_modules").is_dir():
        (directory / "node_modules").symlink_to(PROJECT / "node_modules")


def write_empty_book(directory: Path, chapter_count: int) -> None:
    """No prose, no manual and no extension: all of those count against the real book."""
    directory.mkdir()
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [
        {"cell_type": "markdown", "metadata": {}, "source": "# Chapter"},
        {"cell_type": "code", "metadata": {}, "source": IMPORTS, "outputs": [], "execution_count": None},
    ]
    notebook = {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 4}
    for number in range(chapter_count):
        (directory / f"c{number}.ipynb").write_text(json.dumps(notebook))
    contents = {"format": "jb-book", "root": "c0", "chapters": [{"file": f"c{k}"} for k in range(1, chapter_count)]}
    (directory / "_toc.yml").write_text(json.dumps(contents))
    (directory / "_config.yml").write_text(json.dumps({"execute": {"execute_notebooks": "force"}}))


def build_book(directory: Path) -> ProcessCost:
    return measure_process(
        PROJECT_BIN_DIRECTORY / "jupyter-book", "build", directory, "--all", "-W", "-n", "--keep-going"
    )


def main() -> None:
    chapter_count = len([*PROJECT.glob("book/*.ipynb"), *PROJECT.glob("book/reference/*.ipynb")])
    with TemporaryDirectory() as temporary_directory:
        real, empty = Path(temporary_directory, "real"), Path(temporary_directory, "empty")
        copy_book(real)
        write_empty_book(empty, chapter_count)
        seconds, megabytes, _ = build_book(real)  # first, so that any compiling of bytecode counts against it
        baseline_seconds = build_book(empty).seconds
    verdict = "met" if seconds <= MAX_TIME_RATIO * baseline_seconds else "MISSED"
    print("| Notebooks | The book, s | Imports only, s | Book ÷ imports | Target | Peak memory | |")
    print("|--:|--:|--:|--:|--:|--:|---|")
    ratio = seconds / baseline_seconds
    columns = f"{seconds:.0f} | {baseline_seconds:.0f} | {ratio:.1f} | ≤ {MAX_TIME_RATIO} | {megabytes:.0f} MB"
    print(f"| {chapter_count} | {columns} | {verdict} |")


if __name__ == "__main__":
    main()
