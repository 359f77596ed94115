"""How many values to ask a store for at once."""

_TARGET_BYTES = 4 * 2**20
_MOST_KEYS = 256
_FEWEST_KEYS = 4


class BatchSize:
    """Follows the size of the values lately read: many small ones at a time, or a few large ones."""

    def __init__(self) -> None:
        self.keys = _FEWEST_KEYS

    def saw(self, keys: int, size: int) -> None:
        fitting = _TARGET_BYTES * keys // (size + 1)
        self.keys = max(_FEWEST_KEYS, min(fitting, 4 * self.keys, _MOST_KEYS))
