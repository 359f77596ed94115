"""Patches, increments, checks, locks and receipts: each reads, decides, and writes if nothing has changed."""
