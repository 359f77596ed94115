apiVersion: dapr.io/v1alpha1
kind: Resiliency
metadata:
  name: resiliency
spec:
  policies:
    timeouts:
      patient: 10s
    retries:
      brief:
        policy: constant
        duration: 200ms
        maxRetries: 5
  targets:
    components:
      statestore:
        outbound:
          timeout: patient
          retry: brief
