"""The protocol by which daprd uses this sidecar as its state store. It runs on the gRPC wire."""
