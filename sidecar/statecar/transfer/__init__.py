"""Moves an app's state between stores and files, with no sidecar: copy, export, import and re-encrypt."""
