"""Moves a live app to another place. docs/moving-data.md has the protocol, and why it is safe."""
