"""`python -m symop`."""

import sys

from symop.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
