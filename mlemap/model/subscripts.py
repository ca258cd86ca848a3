"""Read the textbook spelling of an index, `x_i`, as `x[i]`."""

import re

from mlemap.errors import ModelError

_SUBSCRIPTED_NAME = re.compile(r"(?<!\w)(?P<base>[^\W\d_]\w*)_(?P<index>ij|i|j)(?![\w\[])")
# On the left of the likelihood, these are as likely to be a column as one observation: x_n, y_t, x_ij, x_{i,j}, yi.
_AMBIGUOUS_OBSERVATION = re.compile(
    r"(?P<base>[^\W\d_]\w*?)_(?:[jklmntIN]|i[0-9jkt]|\{.*\})|(?P<letter>[kntxyzKNTXYZ])[in]"
)


def convert_subscripts(lines: list[str]) -> list[str]:
    """Return `lines` with `x_i` and `w_j` rewritten as `x[i]` and `w[j]`.

    An index is converted if the statements write it as a subscript on the left of `~`. Where they do not, `v_i` may
    be an entry or a name of its own, and `ModelError` is raised.

    >>> convert_subscripts(["y_i ~ Normal(mu_0 + b * x_i, s_y)"])
    ['y[i] ~ Normal(mu_0 + b * x[i], s_y)']
    """
    left_sides = _get_left_sides(lines)
    if not left_sides:
        return lines

    def convert_name(match: re.Match[str]) -> str:
        base, index = match["base"], match["index"]
        if index == "ij":
            raise ModelError(f"{match[0]} has two indices. Write {base}[i, j], or {base}[i] @ w for a sum over j.")
        has_subscript = any(side.endswith(f"_{index}") for side in left_sides)
        has_brackets = any(side.endswith(f"[{index}]") for side in left_sides)
        if has_brackets or not has_subscript:
            raise ModelError(
                f"{match[0]} may be an entry of {base} or a single value. Write {base}[{index}] for an entry,"
                f" or use a name that does not end in _{index}."
            )
        return f"{base}[{index}]"

    return [_SUBSCRIPTED_NAME.sub(convert_name, line) for line in lines]


def check_observation_name(lines: list[str]) -> None:
    """Raise `ModelError` if the likelihood's variable has a subscript that may be an index other than `i`."""
    for left_side in _get_left_sides(lines)[:1]:
        match = _AMBIGUOUS_OBSERVATION.fullmatch(left_side)
        if match is None or any(left_side in line.partition("~")[2] for line in lines):
            continue  # A name that another statement uses is a parameter.
        base = match["base"] or match["letter"]
        raise ModelError(
            f"{match[0]} may be a column of observations or a single one. Write {base}[i] for a column,"
            f" or {base} for a single observation."
        )


def _get_left_sides(lines: list[str]) -> list[str]:
    return ["".join(line.partition("~")[0].split()) for line in lines if "~" in line]
