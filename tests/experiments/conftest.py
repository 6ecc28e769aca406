import logging
import runpy

import pytest


@pytest.fixture
def script(request, monkeypatch, capsys):
    """Runs a script of the test module's SCRIPTS folder in this process, and returns what it prints."""
    folder = request.module.SCRIPTS
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr("jaxtask.report.figures.to_png", lambda figure: b"")  # The commands' tests draw them.
    level = logging.getLogger("jaxtask").level

    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(folder / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    yield run
    logging.getLogger("jaxtask").setLevel(level)
