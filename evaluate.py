"""The same as `rlref evaluate`. Try --help."""

import sys

from rlref.app.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
