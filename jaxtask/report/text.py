"""Values as text that a terminal, a page or a plot shows and does not act on."""

import math
import numbers
import re

# Control characters, line separators, overrides of writing direction, and undecodable bytes of file names.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: object) -> str:
    r"""The text with its control characters spelled out.

    >>> print(visible("a\x1b[31m\n"))
    a\x1b[31m\n
    """
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def label(text: object, width: int = 40) -> str:
    """A name that fits an axis. The middle goes first, since related names differ at their ends.

    >>> label("has_upperparts_color::iridescent", 21)
    'has_upperp…iridescent'
    """
    name = visible(text)
    half = (width - 1) // 2
    return name if len(name) <= width else f"{name[:half]}…{name[-half:]}"


def percent(share: float) -> str:
    """A share to a tenth of a point.

    >>> percent(0.1234), percent(float("nan"))
    ('12.3%', '-')
    """
    return "-" if math.isnan(share) else f"{share:.1%}"


def cell(value: object) -> str:
    """One value of a table, rounded for reading.

    >>> [cell(value) for value in (0.69315, 202599, 3e-12, 1234.56, float("nan"), True)]
    ['0.693', '202,599', '3e-12', '1,235', '-', 'yes']
    """
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    if isinstance(value, float):
        if math.isnan(value):
            return "-"
        if 0 < abs(value) < 0.0005:
            return f"{value:.0e}"
        return f"{value:z,.0f}" if abs(value) >= 1000 else f"{value:z.3f}"
    return "-" if value is None else visible(value)
