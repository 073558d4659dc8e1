"""What the commands need of an input file, whatever its format."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from gapless.files import formats

if TYPE_CHECKING:
    from gapless.api.filling.in_memory import InMemory
    from gapless.data.matrix import Hints
    from gapless.files.workspace import Workspace

# The flags that are written beside filled values, by their numbers.
STATUS = "observed", "filled", "missing"


@dataclass(frozen=True)
class Reading:
    """What the user may say about a table's form. None leaves it to be detected."""

    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    sheet: str | None = None


class Target(NamedTuple):
    """Where to write."""

    output: Path
    drafts: Mapping[Path, Path]  # the temporary name of the output, and of each file beside it
    about: str  # the version and the command

    def quoting(self, plan: object | None) -> Target:
        """With the choices that the fill made, on the same line."""
        quoted = f" (plan: {'; '.join(str(plan).splitlines())})" if plan else ""
        return self._replace(about=self.about + quoted)


class Room(Protocol):
    """What a run may use."""

    def holds(self, size: float) -> bool:
        """Whether a job of this many bytes is done at once."""

    def workspace(
        self, target: Target, inputs: Sequence[Path], size: float
    ) -> AbstractContextManager[Workspace]:
        """For a job that is not, and needs so many bytes of disk."""


class Document(Protocol):
    data: Any
    notes: list[str]

    def hints(self, given: Hints) -> Hints:
        """The user's, and what the file adds to them."""

    def prepare(self, target: Target, given: Hints, add_rows: bool) -> None:
        """Refuse now what could not be written later."""

    def write_fill(self, target: Target, result: InMemory, draws: int) -> None: ...


def companions(output: Path, parts: Sequence[str]) -> list[Path]:
    """The files beside the output. Text has no place for what made it, so that gets one too."""
    if (kind := formats.of(output)) not in ("text", "Parquet"):
        return []
    about = [formats.beside(output, "about", ".txt")] * (kind == "text")
    return [formats.beside(output, part) for part in parts] + about


def fill_parts(draws: int) -> list[str]:
    return ["stderr", "flags", *(f"draw{k + 1:0{len(str(draws))}}" for k in range(draws))]


def named(paths: Sequence[Path]) -> str:
    return str(paths[0]) + f" and {len(paths) - 1:,} more" * (len(paths) > 1)
