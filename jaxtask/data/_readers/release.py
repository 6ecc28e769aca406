"""What the readers of published data sets share: finding their files, and reading them with clear errors."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from jaxtask._core.errors import InputError, MissingError
from jaxtask.data._tables import read_text
from jaxtask.data.dataset import ImageSource
from jaxtask.data.sources import ImageFiles


@dataclass(frozen=True)
class Release:
    """A published data set.

    Attributes:
        name: What reports call it.
        home: Where to get it.
        folders: Names that its folder usually has.
        marks: Files of which any one shows that a folder holds it.
        expected: Its files, as a message lists them.
        image_folder: Where its images lie.
    """

    name: str
    home: str
    folders: tuple[str, ...]
    marks: tuple[str, ...]
    expected: str
    image_folder: str

    def is_in(self, folder: Path) -> bool:
        """Whether the folder holds this data set, whole or not."""
        return any((folder / mark).is_file() for mark in self.marks)

    def missing(self, problem: str) -> MissingError:
        """An error that says what should be there and where to get it."""
        return MissingError(f"{problem}. {self.name} needs {self.expected}. Get it from {self.home}")

    def file(self, folder: Path, *places: str) -> Path:
        """A file that must be in one of these places."""
        if path := first_file(folder, *places):
            return path
        raise self.missing(f"{folder} has no {places[0]}")

    def images(self, folder: Path, paths: Sequence[str], kind: type[ImageFiles] = ImageFiles) -> ImageSource:
        """The images in the data set's folder. Their absence is an error only once they are asked for."""
        root = folder / self.image_folder
        if (root / self.image_folder).is_dir():
            root /= self.image_folder
        if root.is_dir():
            return kind(root, paths)
        message = f"This needs the images of {self.name}, which belong in {root}. Get them from {self.home}"
        return AbsentImages(paths, message)


@dataclass(frozen=True, eq=False)
class AbsentImages:
    """Images that are listed, but not on disk."""

    paths: Sequence[str]
    message: str

    def __len__(self) -> int:
        return len(self.paths)

    def name(self, row: int) -> str:
        return self.paths[row]

    def read(self, row: int) -> NoReturn:
        raise MissingError(self.message)

    def fingerprint(self) -> NoReturn:
        raise MissingError(self.message)


def first_file(folder: Path, *places: str) -> Path | None:
    """The first of these files that exists."""
    return next((folder / place for place in places if (folder / place).is_file()), None)


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    lines = [stripped for line in read_text(path).decode().split("\n") if (stripped := line.strip())]
    if not lines:
        raise damaged(path, "it is empty")
    return lines


def read_numbered(path: Path) -> tuple[np.ndarray, list[str]]:
    """The ids and names of a file of ``1 name`` lines, in order of id."""
    names = {}
    for line in read_lines(path):
        fields = line.split(maxsplit=1)
        if len(fields) < 2 or not fields[0].isdecimal() or int(fields[0]) in names:
            raise damaged(path, f"the line {line[:80]!r} is not a new id and a name")
        names[int(fields[0])] = fields[1]
    ids = sorted(names)
    return np.array(ids), [names[i] for i in ids]


def read_numbers(path: Path, dtype: type, first: int | None = None) -> np.ndarray:
    """A matrix of numbers with spaces between them, or its ``first`` columns."""
    text = io.BytesIO(read_text(path))
    columns = None if first is None else range(first)
    try:
        numbers = pd.read_csv(text, sep=r"\s+", header=None, usecols=columns, dtype=dtype, na_filter=False)
    except (ValueError, OverflowError) as error:
        raise damaged(path, f"it is not a full table of numbers ({str(error).strip()})") from None
    return numbers.to_numpy()


def read_matrix(path: Path, shape: tuple[int, int], allowed: tuple[float, float]) -> np.ndarray:
    """A class-by-attribute matrix of a known shape and range."""
    matrix = read_numbers(path, np.float64)
    if matrix.shape != shape:
        found = " x ".join(map(str, matrix.shape))
        raise damaged(path, f"it is {found}, for {shape[0]} classes and {shape[1]} attributes")
    if not (allowed[0] <= matrix.min() and matrix.max() <= allowed[1]):
        raise damaged(path, f"it has values outside {allowed[0]} to {allowed[1]}")
    return matrix


def read_mat(path: Path, *names: str) -> dict[str, Any]:
    """These variables of a MATLAB file, or else all."""
    from scipy.io import loadmat

    with path.open("rb") as file:
        try:
            stored = loadmat(file, variable_names=names or None)
            return {name: stored[name] for name in names or stored}
        except Exception as error:  # SciPy raises half a dozen types for a damaged file.
            raise damaged(path, f"its variables cannot be read ({error})") from None


def strings(cells: np.ndarray) -> tuple[str, ...]:
    """The strings in a MATLAB cell array."""
    return tuple(str(np.squeeze(cell)).strip() for cell in cells.ravel())


def check_values(path: Path, values: np.ndarray, allowed: Sequence[int]) -> None:
    """Refuses a file with any value but these."""
    wrong = ~np.isin(values, allowed)
    if wrong.any():
        raise damaged(path, f"it has {values[wrong][0]} where only {', '.join(map(str, allowed))} can be")


def join(path: Path, keys: np.ndarray | Sequence[str], wanted: np.ndarray | Sequence[str]) -> np.ndarray:
    """Where each wanted key is among a file's keys."""
    index = pd.Index(keys)
    if not index.is_unique:
        raise damaged(path, f"it lists {index[index.duplicated()][0]} twice")
    positions = index.get_indexer(pd.Index(wanted))
    if (positions < 0).any():
        raise damaged(path, f"it has no line for {wanted[int(np.argmin(positions))]}")
    return positions


def damaged(path: Path, problem: str) -> InputError:
    """The error for a published file that is not as published."""
    return InputError(f"{path} is damaged or incomplete: {problem}. Download it again.")
