apiVersion: dapr.io/v1alpha1
kind: Component
metadata:
  name: statestore
spec:
  type: state.snapshot
  version: v1
  metadata:
    - name: filePath
      value: /tmp/state.json
