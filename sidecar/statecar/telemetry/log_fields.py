"""A log message with named values."""

import json


class Fields:
    """In a JSON log each is a field of its own. Any other log has `title: name=value ...`."""

    def __init__(self, title: str, **fields: object) -> None:
        self.title = title
        self.fields = fields

    def __str__(self) -> str:
        pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in self.fields.items())
        return f"{self.title}: {' '.join(pairs)}"
