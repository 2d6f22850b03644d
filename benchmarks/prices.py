"""List a profile's prices, each with its unit and meaning."""

import argparse
import tomllib
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from tabulate import tabulate

import convsel
from convsel.selection.profiles import PROFILES, load_profile


@cache
def _lines() -> list[tuple[str, str, dict[str, str]]]:
    """Every line of every prices.toml, the most particular families first."""
    files = sorted(Path(convsel.__file__).parent.glob("**/prices.toml"))
    tables = [each for file in files for each in tomllib.loads(file.read_text("utf-8")).items()]
    tables.sort(key=lambda table: table[0].count("*") + (table[0] == "*"))
    return [(family, kind, line) for family, table in tables for kind, line in table.items()]


def meaning_of(price: str) -> dict[str, str] | None:
    """The `unit` and `meaning` of a price, if some folder states them."""
    own_family, _, own_kind = price.partition(".")
    for family, kind, line in _lines():
        if fnmatchcase(own_family, family) and fnmatchcase(own_kind, kind):
            return line
    return None


def main() -> None:
    """The command."""
    parser = argparse.ArgumentParser("python -m benchmarks.prices", description=__doc__)
    parser.add_argument("profile", choices=PROFILES)
    prices = load_profile(parser.parse_args().profile).prices
    rows = [
        (name, 1e9 * price, *(meaning_of(name) or {}).values()) for name, price in prices.items()
    ]
    print(tabulate(rows, ["Price", "ns", "For each", "Meaning"], floatfmt=".3g"))


if __name__ == "__main__":
    main()
