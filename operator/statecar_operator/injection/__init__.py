"""Adds the sidecar to a pod. Pure, so the webhook and `kubectl statecar inject` give the same result."""
