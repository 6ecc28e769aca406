"""The options that overrule each guess in reading a table."""

import codecs
from dataclasses import dataclass, fields

from jaxtask._core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Options for reading data. Each field is also an option of every command that reads data.

    Attributes:
        literal: Every cell is a label exactly as written, and every row under the header is data.
        missing: The words that stand for a missing label, in place of the default ones; may be empty.
        blank: The label of an empty cell, which is otherwise missing.
        tags: Columns that list several tags in a cell. Each tag becomes a yes/no task.
        one_hot: Also make a class task from yes/no columns of which exactly one is yes in each row.
        header: Whether the first row names the columns; by default this is guessed.
        encoding: The encoding of a text file; by default UTF-8, -16, -32 or Windows-1252 is detected.
        columns: The only columns to read as tasks, even if they look like ids or measurements.
        images: A pattern for each row's image path, with column names in braces: ``images/{id}.jpg``.
        group: A column, such as a subject's id. Rows that share its value are held out together.
        text: The columns that hold each row's text. Several are joined by line breaks.
        class_depth: In a folder of classes, which folder on a file's path names its class: 1 for the
            outermost, 2 for the next, -1 for the innermost. The folders of splits do not count.
        bits: How many bits 16-bit image files use; by default the fewest that hold a sample of them.
    """

    literal: bool = False
    missing: tuple[str, ...] | None = None
    blank: str | None = None
    tags: tuple[str, ...] = ()
    one_hot: bool = False
    header: bool | None = None
    encoding: str | None = None
    columns: tuple[str, ...] = ()
    images: str | None = None
    group: str | None = None
    text: tuple[str, ...] = ()
    class_depth: int | None = None
    bits: int | None = None

    def __post_init__(self) -> None:
        for name in ("missing", "tags", "columns", "text"):
            if (given := getattr(self, name)) is not None:
                listed = [given] if isinstance(given, str | int) else given
                object.__setattr__(self, name, tuple(dict.fromkeys(filter(None, map(str, listed)))))
        if self.blank is not None:
            object.__setattr__(self, "blank", str(self.blank) or None)
        if self.class_depth == 0:
            raise InputError("--class-depth counts from 1, the outermost folder, or from -1, the innermost.")
        if self.bits is not None and not 1 <= self.bits <= 16:
            raise InputError(f"--bits is from 1 to 16, such as 12 for values up to 4,095, not {self.bits}.")
        try:
            "".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            raise InputError(f"There is no encoding {self.encoding!r}. Try utf-8, cp1251 or gbk.") from None

    def flags(self) -> list[str]:
        """The options that differ from their defaults, spelled as on the command line."""
        given = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        negated = [f"no_{name}" if getattr(self, name) is False else name for name in given]
        return [f"--{name.replace('_', '-')}" for name in negated]

    def of_cells(self) -> "Reading":
        """Only the options for reading cells, which also apply to a class table."""
        return Reading(literal=self.literal, missing=self.missing, encoding=self.encoding)


GUESSING = Reading()
