apiVersion: v2
name: statecar
description: A state API on localhost for any pod; a drop-in for Dapr's state management
type: application
version: 0.2.0
appVersion: 0.2.0
# Native sidecars.
kubeVersion: ">=1.29.0-0"
