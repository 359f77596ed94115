"""Declared indexes, with no module.

An index is a sorted set, `order`, whose members are a value's columns followed by its key, and a hash,
`entries`, which has each key's columns and a digest of the value that they came from. Writes change both in
their own script. `follower` mends what other programs write, and says whether an index can be trusted.
"""
