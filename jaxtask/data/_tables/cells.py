"""What the text in a table's cells means: numbers, yes and no, and words for a missing value."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,' ]\d{3})+")
_FILE = re.compile(r"\S\.[A-Za-z][A-Za-z0-9]{1,4}$")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\u00ad"))
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}

# Spreadsheets write true and false in their user's language.
_YES = {"1", "+", "yes", "y", "true", "t", "ja", "oui", "si", "sí", "wahr", "vrai", "verdadero", "vero"}
_NO = {"0", "-1", "-", "no", "n", "false", "f", "nein", "non", "falsch", "faux", "falso"}

_NEVER_LABELS = {"nan", "<na>", "#n/a", "#nv", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "\\n"}
_RARELY_LABELS = {"na", "n/a", "n.a.", "null", "?", "-", "--", "\u2013", "\u2014", "."}
_OFTEN_LABELS = {"none", "nil", "unknown", "missing"}
GAP_WORDS = _NEVER_LABELS | _RARELY_LABELS | _OFTEN_LABELS


def cell_text(value: object) -> str:
    """A cell as text, without stray spaces or invisible characters; empty for None."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    text = "" if value is None else str(value)
    if text.isascii() and text.isprintable() and " " not in text:
        return text
    if is_file_name(text.strip()):  # A path must match the disk exactly.
        return text.strip()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE).translate(_FULL_WIDTH)
    return " ".join(text.split())


def name_key(name: str) -> str:
    """A name without its letter case and punctuation: "ImageID" and "image_id" are both "image id"."""
    return " ".join(re.findall(r"[^\W_]+|[#%]", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def as_number(text: str) -> Decimal | None:
    """The exact value of a number with a decimal point or comma, or None for anything else."""
    text = text.replace("\u2212", "-")
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def is_answer(text: str) -> bool:
    """Whether a cell is a number, a percentage, yes, no or a gap, which no name of a column is."""
    word = text.casefold()
    if len(word) == 1 and word.isalpha():
        return False
    return word in _YES or word in _NO or word in GAP_WORDS or as_number(word.rstrip(" %")) is not None


def is_file_name(text: str) -> bool:
    """Whether a cell ends like the name of a file."""
    return _FILE.search(text) is not None


def plain_numbers(values: Sequence[str]) -> list[str]:
    """One spelling for each number: "+1", "1.0" and "1,00" are "1". Codes such as "007" stay as they are."""
    marked = [value for value in values if not value.isdecimal()]
    # After 999, "1,000" is a thousand and not one.
    if all(map(_THOUSANDS.fullmatch, marked)) and any(len(v) == 3 and v.isdecimal() for v in values):
        return [re.sub(r"\D", "", value) for value in values]
    return [value if value.isdecimal() else _plain_number(value) for value in values]


def _plain_number(text: str) -> str:
    number = as_number(text)
    if number is None or re.fullmatch(r"\d+[eE]\d+", text):  # "1E5" is more often a code.
        return text
    return str(int(number)) if number == int(number) else f"{number:f}".rstrip("0")


def yes_or_no(values: Collection[str]) -> dict[str, int] | None:
    """0 or 1 for each value, if all are ways to write no and yes."""
    words = {value.casefold() for value in values}
    if not words <= _YES | _NO:
        return None
    # Beside another no, -1 is something else; and the letters N, T, F are three labels.
    if ("-1" in words and len(words & _NO) > 1) or (words & {"y", "n"} and words & {"t", "f"}):
        return None
    return {value: int(value.casefold() in _YES) for value in values}


def gaps_among(values: Collection[str]) -> set[str]:
    """The values that stand for a missing one, judged by their company.

    Among numbers or yes and no, "None" and "NA" are gaps. Among words "None" is a label, as in none, short,
    long; and so is "NA" among codes like itself, as in EU, NA, SA.
    """
    suspects = {value for value in values if value.casefold() in GAP_WORDS}
    if not suspects:
        return suspects
    others = [value for value in values if value not in suspects]
    gap_words = _NEVER_LABELS | _RARELY_LABELS
    if yes_or_no(others) is not None or all(as_number(value.rstrip(" %")) is not None for value in others):
        gap_words = GAP_WORDS
    elif all(len(value) == 2 and value.isalpha() for value in others):
        gap_words = gap_words - {"na"}
    if any(value.startswith("+") and not value.strip("+") for value in others):
        gap_words = gap_words - {"-", "--"}
    return {value for value in suspects if value.casefold() in gap_words}
