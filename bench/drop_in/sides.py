"""The two sides that each judge runs."""

import argparse

STOCK, PLUGIN = "DTensor", "With the plug-in"


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", choices=("stock", "plugin"), help="leave the other side out")


def chosen(options: argparse.Namespace) -> list[str]:
    return {"stock": [STOCK], "plugin": [PLUGIN]}.get(options.only, [STOCK, PLUGIN])
