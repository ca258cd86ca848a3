"""Compare the row indexes and the column labels of labelled data."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral

from mlemap.errors import DataError
from mlemap.model.frames import Index, Labels

MAX_LISTED_LABELS = 12


def check_row_indexes(indexes: Mapping[str, Index | None]) -> None:
    """Raise `DataError` unless all the `indexes` that exist are equal, so that pairing rows by position is safe."""
    labelled = [(name, index) for name, index in indexes.items() if index is not None]
    for name, index in labelled[1:]:
        first_name, first_index = labelled[0]
        if not index.equals(first_index):
            raise DataError(
                f"{first_name} and {name} have different indexes, so their rows cannot be paired. Align them with"
                f" {name}.reindex({first_name}.index), or pass {name}.to_numpy() to pair them by position."
            )


def find_label_order(name: str, labels: Labels | None, expected: Labels | None, items: str) -> list[int] | None:
    """Return the position in `labels` of each `expected` label, or None if the entries are to stay in order.

    They stay in order if either side is unlabelled. The default labels of pandas, 0, 1, …, count as no labels beside
    names. Raises `DataError` if a label is missing, unknown or ambiguous.

    >>> find_label_order("X_new", ("v", "u"), ("u", "v"), "columns of X")
    [1, 0]
    """
    if labels is None or expected is None or labels == expected:
        return None
    if _is_positional(labels, expected) or _is_positional(expected, labels):
        return None
    positions = {label: position for position, label in enumerate(labels)}
    expected_labels = set(expected)
    problems = []
    if missing := [label for label in expected if label not in positions]:
        problems.append(f"missing {format_labels(missing)}")
    if unknown := [label for label in labels if label not in expected_labels]:
        problems.append(f"unknown {format_labels(unknown)}")
    if len(positions) < len(labels) or len(expected_labels) < len(expected):
        problems.append("duplicate labels")
    if problems:
        raise DataError(f"The labels of {name} do not match the {items}: {'; '.join(problems)}.")
    return [positions[label] for label in expected]


def format_labels(labels: Iterable[Hashable]) -> str:
    label_texts = [str(label) for label in labels]
    if len(label_texts) > MAX_LISTED_LABELS:
        label_texts[MAX_LISTED_LABELS:] = [f"and {len(label_texts) - MAX_LISTED_LABELS} more"]
    return ", ".join(label_texts)


def _is_positional(labels: Labels, other_labels: Labels) -> bool:
    return labels == tuple(range(len(labels))) and not all(isinstance(label, Integral) for label in other_labels)
