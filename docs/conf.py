"""The site's settings, and the reference pages, which come from the command line and the docstrings."""

import inspect
import pkgutil
from importlib import import_module

import click

import jaxtask
from jaxtask.cli import JOBS, app

project, release = "jaxtask", jaxtask.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
myst_heading_anchors = 3
default_role = "code"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

# These only repeat the names of other modules, or serve the commands.
_LEFT_OUT = (
    "jaxtask.cli",
    "jaxtask.metrics",
    "jaxtask.report.",
)


def commands():
    known = app.commands
    for job, names in JOBS.items():
        yield f"## {job}"
        for name in names:
            context = click.Context(known[name], info_name=f"jaxtask {name}", terminal_width=88)
            yield f"### {name}\n\n```text\n{known[name].get_help(context)}\n```"


def functions():
    inner = [each.name for each in pkgutil.walk_packages(jaxtask.__path__, "jaxtask.")]
    for module in [
        "jaxtask",
        *(name for name in inner if "._" not in name and not name.startswith(_LEFT_OUT)),
    ]:
        loaded = import_module(module)
        names = [*getattr(loaded, "__all__", ()), *(["HeadClassifier"] if loaded is jaxtask else [])]
        if names:
            yield f"## {module}"
        for name in sorted(names, key=lambda name: name[0].isupper()):  # Functions, the front door first.
            if isinstance(thing := getattr(loaded, name), type):
                members = [key for key, value in vars(thing).items() if key[0] != "_" and _is_method(value)]
                listed = f"\n   :members: {', '.join(members)}" if members else ""
                yield f"```{{eval-rst}}\n.. autoclass:: {module}.{name}{listed}\n```"
            elif hasattr(thing, "__code__"):
                yield f"```{{eval-rst}}\n.. autofunction:: {module}.{name}{_keywords(thing)}\n```"


def _keywords(function):
    """The signature of a function of the front door, which autodoc cannot find in its source."""
    if not hasattr(function, "keywords"):
        return ""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def _is_method(value):
    return hasattr(value, "__code__") or isinstance(value, property)


def fill(sphinx, page, source):
    if generated := {"reference/commands": commands, "reference/python": functions}.get(page):
        source[0] = "\n\n".join([source[0], *generated()])


def setup(sphinx):
    sphinx.connect("source-read", fill)
