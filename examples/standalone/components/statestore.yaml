apiVersion: dapr.io/v1alpha1
kind: Component
metadata:
  name: statestore
spec:
  type: state.sqlite
  metadata:
    - name: connectionString
      value: state.db
    # STATE_KEY is read from the sidecar's environment, through the secret store below.
    - name: primaryEncryptionKey
      secretKeyRef:
        name: STATE_KEY
auth:
  secretStore: environment
---
apiVersion: dapr.io/v1alpha1
kind: Component
metadata:
  name: environment
spec:
  type: secretstores.local.env
