"""Clients of the secret stores that a sidecar asks over the network."""
