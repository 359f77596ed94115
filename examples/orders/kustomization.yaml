# kubectl apply -k examples/orders
resources: [redis.yaml, store.yaml, orders.yaml]
