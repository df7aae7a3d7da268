"""`python -m specmodel`."""

import sys

from specmodel.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
