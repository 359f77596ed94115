"""Whether bytes that came from outside HTTP are JSON."""

from statecar.stores.json_bounds import json_text as json_text


def is_json(value: bytes) -> bool:
    """Space around it would be lost, and may be data: a space and a digit are also a protobuf message."""
    return (text := json_text(value)) is not None and len(text) == len(value)
