"""`python -m flowline` is the `flowline` command."""

import sys

from flowline.cli import main

if __name__ == "__main__":
    sys.exit(main())
