"""Parsers for arguments that several commands take."""

import argparse
import re
from collections.abc import Callable
from typing import TypeVar

from statecar import text

T = TypeVar("T")


def typed(parse: Callable[[str], T]) -> Callable[[str], T]:
    def checked(written: str) -> T:
        try:
            return parse(written)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text.quote(written)} {error}") from None

    return checked


def parse_app_id(written: str) -> str:
    if not re.fullmatch(r"[^.|/\s]+", written):
        raise ValueError("must not be empty, or have a dot, a slash, a bar or a space")
    return written
