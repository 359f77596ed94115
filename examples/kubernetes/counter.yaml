apiVersion: apps/v1
kind: Deployment
metadata:
  name: counter
spec:
  replicas: 2
  selector:
    matchLabels: {app: counter}
  template:
    metadata:
      labels: {app: counter}
      annotations:
        statecar.io/enabled: "true"
        statecar.io/app-id: counter
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: counter
          image: python:3.13-slim
          command: [python, /app/counter.py]
          volumeMounts:
            - {name: app, mountPath: /app}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: app
          configMap: {name: counter}
