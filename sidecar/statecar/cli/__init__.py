"""The `statecar` command."""
