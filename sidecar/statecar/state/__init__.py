"""The state service and the registry of open stores, shared by every transport."""
