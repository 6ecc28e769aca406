"""The options that overrule each guess in reading a table."""

import codecs
from dataclasses import dataclass, fields

from jaxtask._core.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Options for reading data. Each field is also an option of every command that reads data.

    Attributes:
        literal: Read every cell of a table exactly as written, and every row under the header as data.
        missing: The words that mean a missing label, or '' for none. Default: N/A and the like.
        blank: The label to give an empty cell. Default: it counts as missing.
        tags: A column of lists of tags. Each tag becomes a yes/no task.
        one_hot: Read each row's class from one-hot columns: yes/no columns of which exactly one is yes.
        header: Whether a table's first row holds the column names. Default: detected.
        encoding: A table's text encoding, such as cp1251. Default: detected.
        columns: Use only these columns as tasks, even if they look like ids or measurements. Default:
            detected.
        images: The path of each row's image, with column names in braces, as in ``images/{id}.jpg``.
        group: Keep rows with the same value in this column, such as a patient, in the same fold; '' for
            none. Default: an id that repeats, such as patient_id.
        text: The column that holds the text. Several are joined by line breaks. Default: detected.
        class_depth: Which level of nested folders names the class: 1 is the outermost, -1 the innermost. The
            folders of splits do not count.
        bits: The number of bits that 16-bit images really use, such as 12. Default: detected.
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

    def refuse(self, tables: str) -> None:
        """For a command on a run that was given none of its ``tables``, and so has nothing to read."""
        if self.flags():
            raise InputError(
                f"{', '.join(self.flags())} would apply to {tables}, which is not given. A run's own data is "
                "read with the options of its training."
            )

    def of_cells(self) -> "Reading":
        """Only the options for reading cells, which also apply to a class table."""
        return Reading(literal=self.literal, missing=self.missing, encoding=self.encoding)


GUESSING = Reading()
