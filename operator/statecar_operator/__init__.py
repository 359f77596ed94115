"""Statecar's operator: watches, injection, the definition stream, status and certificates."""
