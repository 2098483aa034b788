"""`python -m nnquery` is the `nnquery` command."""

import sys

from nnquery._cli.command import main

if __name__ == "__main__":
    sys.exit(main())
