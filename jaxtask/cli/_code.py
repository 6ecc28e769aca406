"""``--code``, which every command that may open a run has."""

import inspect
from functools import wraps
from typing import Annotated, Any

from jaxtask.cli.options import Command, option

_Code = Annotated[
    list[str] | None,
    option("MODULE:FUNCTION", "Import the custom method or backbone that a run needs. Repeat it for both."),
]


def with_code(command: Command) -> Command:
    """Imports what the option names, and then runs the command."""

    @wraps(command)
    def run(*, code: list[str] | None, **given: Any) -> None:
        for name in code or ():
            from jaxtask.settings.parts import as_part

            as_part(name)
        command(**given)

    added = inspect.Parameter("code", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_Code)
    run.__signature__ = inspect.Signature([*inspect.signature(command).parameters.values(), added])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | {"code": _Code}
    return run
