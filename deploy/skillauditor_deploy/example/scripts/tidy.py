"""Prints a Markdown file with the columns of its tables aligned."""

import sys
from itertools import groupby, zip_longest
from pathlib import Path


def aligned(lines: list[str]) -> list[str]:
    rows = [[cell.strip() for cell in line.strip().strip("|").split("|")] for line in lines]
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return ["| " + " | ".join(map(str.ljust, row, widths, strict=True)) + " |" for row in rows]


if __name__ == "__main__":
    text = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines()
    for in_table, block in groupby(text, lambda line: line.startswith("|")):
        lines = list(block)
        print("\n".join(aligned(lines) if in_table else lines))
