"""Statecar's sidecar: a state API on localhost."""

__version__ = "0.2.0"
