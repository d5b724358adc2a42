"""The same as `rlref train`. Try --help."""

import sys

from rlref.app.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
