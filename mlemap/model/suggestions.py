"""Find the intended name behind a misspelt one, for error messages."""

import difflib
from collections.abc import Iterable

DEFAULT_MIN_SIMILARITY = 0.6


def find_closest_name(
    name: str, candidates: Iterable[str], min_similarity: float = DEFAULT_MIN_SIMILARITY
) -> str | None:
    """Return the candidate most similar to `name`, ignoring case, or None if all are below `min_similarity`.

    >>> find_closest_name("laplase", ["Normal", "Laplace"])
    'Laplace'
    """
    candidates_by_lowercase = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.lower(), candidates_by_lowercase, n=1, cutoff=min_similarity)
    return candidates_by_lowercase[matches[0]] if matches else None
