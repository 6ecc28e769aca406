"""What the text in a table's cells means: numbers, yes and no, and words for a missing value."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal

_NUMBER = re.compile(r"[+-]?(\d{1,99}([.,]\d{0,99})?|[.,]\d{1,99})([eE][+-]?\d{1,3})?", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,' ]\d{3})+")
_FILE = re.compile(r"\S\.[A-Za-z][A-Za-z0-9]{1,4}$")
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\u00ad"))
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}

# Spreadsheets write true and false in their user's language.
YES = {"1", "+", "yes", "y", "true", "t", "ja", "oui", "si", "sí", "wahr", "vrai", "verdadero", "vero"}
NO = {"0", "-1", "-", "no", "n", "false", "f", "nein", "non", "falsch", "faux", "falso"}

_SYNONYMS = {"yes", "y", "true", "no", "n", "false"}, {"true", "t", "false", "f"}
_WORDS = re.compile(r"[^\W\d_]{2,}([ _-][^\W\d_]{2,})*\.?")

_NEVER_LABELS = {"nan", "<na>", "#n/a", "#nv", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "\\n"}
_RARELY_LABELS = {"na", "n/a", "n.a.", "null", "?", "-", "--", "\u2013", "\u2014", "."}
_OFTEN_LABELS = {"none", "nil", "unknown", "missing"}
GAP_WORDS = _NEVER_LABELS | _RARELY_LABELS | _OFTEN_LABELS


def written(value: object) -> str:
    """A cell as text, exactly; empty for None."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    text = "" if value is None else str(value)
    return text if isinstance(value, str) else text.removesuffix(".0")


def cell_text(value: object) -> str:
    """A cell as text, without stray spaces or invisible characters."""
    text = written(value).replace("\0", "").strip()
    if is_file_name(text):  # A path must match the disk exactly.
        return text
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
    """Whether a cell is a number, a percentage, yes, no or a missing value, and so not a column's name."""
    word = text.casefold()
    if len(word) == 1 and word.isalpha():
        return False
    return word in YES or word in NO or word in GAP_WORDS or as_number(word.rstrip(" %")) is not None


def is_file_name(text: str) -> bool:
    """Whether a cell ends like the name of a file."""
    return _FILE.search(text) is not None


def plain_numbers(values: Sequence[str]) -> list[str]:
    """Gives whole numbers one spelling: "+1" and "1.0" are "1". With any fraction, nothing changes.

    >>> plain_numbers(["+1", "1.0", "007"]), plain_numbers(["2.1", "2.10"]), plain_numbers(["1", "1,0"])
    (['1', '1', '007'], ['2.1', '2.10'], ['1', '1,0'])
    """
    marked = [value for value in values if not value.isdecimal()]
    # After 999, "1,000" is a thousand and not one.
    if all(map(_THOUSANDS.fullmatch, marked)) and any(
        len(v) == 3 and v.isdecimal() and v > "100" for v in values
    ):
        return [re.sub(r"\D", "", value) for value in values]
    codes = re.compile(r"\d+[eE]\d+")  # "1E5" is more often a code than a number.
    numbers = {v: n for v in marked if (n := as_number(v)) is not None and not codes.fullmatch(v)}
    plain = [str(int(numbers[value])) if value in numbers else value for value in values]
    lists = len(set(plain)) < len(plain) and any("," in value for value in numbers)
    return list(values) if lists or any(n != int(n) for n in numbers.values()) else plain


def yes_or_no(values: Collection[str]) -> dict[str, int] | None:
    """Maps each value to 0 or 1, if all clearly mean no or yes; otherwise None."""
    words = {value.casefold() for value in values}
    if not words <= YES | NO or (words & {"y", "n"} and words & {"t", "f"}):
        return None
    answers = {value: int(value.casefold() in YES) for value in values}
    if (given := len(set(answers.values()))) == len(answers):
        return answers
    spelled = words - {"0", "1"}
    alike = len(spelled & YES) <= 1 >= len(spelled & NO) or any(spelled <= some for some in _SYNONYMS)
    # Beside another no, "-" or -1 is something else. "T" and "t" alone may be alleles.
    sure = all(map(str.isalpha, spelled)) and (given == 2 or any(len(word) > 1 for word in spelled))
    return answers if alike and sure else None


def word_keys(values: Sequence[str]) -> list[str]:
    """One key for "Roe deer", "roe-deer" and "roe deer.". Case matters in codes, and beside "AaBb"."""
    coded = any(v.isalpha() and v not in (v.lower(), v.upper(), v.title()) for v in values)
    return [
        re.sub("[_-]", " ", v if coded else v.lower()).rstrip(".")
        if _WORDS.fullmatch(v) and (len(v) > 2 or v.lower() == "no")
        else v
        for v in values
    ]


def gaps_among(values: Collection[str]) -> set[str]:
    """The values that mean "missing", judged by the column's other values.

    Among numbers or yes and no, "None" and "NA" are gaps. Among words "None" is a label, as in none, short,
    long; and so is "NA" among codes like itself, as in EU, NA, SA.
    """
    suspects = {value for value in values if value.casefold() in GAP_WORDS}
    if not suspects:
        return suspects
    others = [value for value in values if value not in suspects]
    gap_words = _NEVER_LABELS | _RARELY_LABELS
    answers = {value.casefold() for value in others} <= YES | NO
    if answers or all(as_number(value.rstrip(" %")) is not None for value in others):
        gap_words = GAP_WORDS
    elif all(len(value) == 2 and value.isalpha() for value in others):
        gap_words = gap_words - {"na"}
    if any(value.startswith("+") and not value.strip("+") for value in others):
        gap_words = gap_words - {"-", "--"}
    return {value for value in suspects if value.casefold() in gap_words}
