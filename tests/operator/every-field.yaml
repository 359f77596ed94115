# Every field that Dapr 1.18 defines for these two kinds.
apiVersion: dapr.io/v1alpha1
kind: Component
metadata: {name: orders}
scopes: [checkout]
auth: {secretStore: kubernetes}
spec:
  type: state.redis
  version: v1
  initTimeout: 9s
  ignoreErrors: true
  metadata:
    - {name: redisHost, envRef: ORDERS_HOST}
    - {name: redisPassword, secretKeyRef: {name: orders, key: password}}
    - {name: redisUsername, secretKeyRef: {name: orders-user}}
    - {name: keyPrefix, value: name}
    - {name: redisDB, value: 3}
    - {name: enableTLS, value: true}
    - {name: queryIndexes, value: [{name: byCity}]}
    - {name: clientKey}
---
apiVersion: dapr.io/v1alpha1
kind: Resiliency
metadata: {name: orders}
scopes: [checkout]
spec:
  policies:
    timeouts: {brief: 2s}
    retries:
      patient:
        policy: exponential
        duration: 100ms
        maxInterval: 4s
        maxRetries: -1
        matching: {httpStatusCodes: "502-504", gRPCStatusCodes: "14"}
    circuitBreakers:
      fuse: {maxRequests: 2, interval: 7s, timeout: 20s, trip: consecutiveFailures > 6}
  targets:
    components:
      orders:
        outbound: {timeout: brief, retry: patient, circuitBreaker: fuse}
        inbound: {timeout: brief, retry: patient, circuitBreaker: fuse}
    apps:
      billing: {timeout: brief, retry: patient, circuitBreaker: fuse, circuitBreakerCacheSize: 30}
    actors:
      Basket:
        timeout: brief
        retry: patient
        circuitBreaker: fuse
        circuitBreakerScope: both
        circuitBreakerCacheSize: 30
