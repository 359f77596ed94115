# kubectl apply -k examples/kubernetes
resources: [redis.yaml, statestore.yaml, counter.yaml]
configMapGenerator:
  - name: counter
    files: [counter.py]
