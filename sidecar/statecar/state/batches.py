"""How many values to ask a store for at once."""

TARGET_BYTES = 4 * 2**20
_FIRST_KEYS = 16
_MOST_KEYS = 256
_FEWEST_KEYS = 4
_GROWTH = 6


class BatchSize:
    """Follows the size of the values that one job reads: many small ones at a time, or a few large ones."""

    def __init__(self) -> None:
        self.keys = _FIRST_KEYS
        self.bytes_seen = 0

    def saw(self, keys: int, size: int) -> None:
        self.bytes_seen += size
        fitting = TARGET_BYTES * keys // (size + 1)
        self.keys = max(_FEWEST_KEYS, min(fitting, _GROWTH * self.keys, _MOST_KEYS))
