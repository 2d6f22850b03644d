"""Recognises which other program's notation a text is in, and reads one problem from it."""

import re
from typing import Any

from convsel.errors import ArgumentError
from convsel.problem.notations import benchdnn, descriptors, miopen, onednn


def foreign_fields(text: str) -> dict[str, Any] | None:
    """Return the problem's fields, or None if the text is in none of these notations.

    If the text asks for several passes, the forward one is taken.
    """
    if columns := onednn.log_columns(text):
        found = onednn.read_columns(onednn.problem_columns(columns))[:1]
    elif miopen.command_start(text):
        found = miopen.read_command(text)
    elif any(not word.startswith("--") for word in benchdnn.words(text)):
        found = benchdnn.read_command(text)
    elif re.match(rf"\s*{descriptors.KEY}-?\d", text):
        found = [descriptors.read_descriptor(text.strip())]
    else:
        return None
    found = [each for each in found if each.direction == "forward"] or found[:1]
    if len(found) != 1:
        raise ArgumentError(f"this text gives {len(found)} convolutions, where one is needed")
    return found[0].fields()
