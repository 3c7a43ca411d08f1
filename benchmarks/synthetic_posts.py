"""Write synthetic posts as JSONL, in random order. A tenth of the bags have no label."""

import argparse
from pathlib import Path

from tests.support.synthetic_posts import bags_of_rows, write_rows

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one")
    parser.add_argument("--gigabytes", type=float, default=3.0)
    arguments = parser.parse_args()
    write_rows(arguments.folder, bags_of_rows(arguments.gigabytes))
