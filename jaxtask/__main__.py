"""``python -m jaxtask`` is the ``jaxtask`` command."""

import sys

from jaxtask.cli import main

if __name__ == "__main__":
    sys.exit(main())
