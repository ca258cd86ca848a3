"""Limits on the size of an expression. Exceeding one raises `TooLarge`; `mlemap.timeout` limits CPU time."""

MAX_CHARACTERS = 4000  # Length of the text of one expression or model.
MAX_NESTING = 30  # Recursion depth of a parser.
MAX_EXPONENT = 1000  # Magnitude, and denominator, of a rational exponent whose base is not a rational number.
MAX_DIGITS = 400  # Decimal digits of a literal, or of a power of literals.
MAX_TERMS = 3000  # Terms of an expanded product.
