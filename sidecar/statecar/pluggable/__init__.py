"""The messages of the protocol that Dapr speaks to a pluggable state store. Statecar is at both its ends."""
