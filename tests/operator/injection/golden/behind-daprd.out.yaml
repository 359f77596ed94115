metadata:
  generateName: orders-
  annotations:
    dapr.io/enabled: 'true'
    dapr.io/app-id: orders
    statecar.io/enabled: 'true'
    dapr.io/app-port: '8080'
    dapr.io/sidecar-memory-limit: 50Mi
  labels:
    statecar.io/injected: 'true'
    statecar.io/behind-dapr: 'true'
spec:
  containers:
  - name: app
    image: orders:1
    env:
    - name: STATECAR_HTTP_PORT
      value: '3510'
    - name: STATECAR_GRPC_PORT
      value: '50011'
  - name: daprd
    args:
    - /daprd
    - --app-id
    - orders
    env:
    - name: DAPR_COMPONENTS_SOCKETS_FOLDER
      value: /tmp/dapr-components-sockets
    volumeMounts:
    - name: dapr-components-unix-domain-socket
      mountPath: /tmp/dapr-components-sockets
  initContainers:
  - name: statecar
    image: registry.example.com/statecar:1
    imagePullPolicy: IfNotPresent
    restartPolicy: Always
    command:
    - statecar
    - run
    args:
    - --mode=kubernetes
    - --behind-dapr=true
    - --app-id=orders
    - --dapr-http-port=3510
    - --dapr-grpc-port=50011
    - --dapr-public-port=3511
    - --enable-metrics=true
    - --metrics-port=9510
    env:
    - name: NAMESPACE
      valueFrom:
        fieldRef:
          fieldPath: metadata.namespace
    - name: POD_NAME
      valueFrom:
        fieldRef:
          fieldPath: metadata.name
    - name: STATECAR_OPERATOR
      value: statecar.statecar-system.svc.cluster.local:9444
    - name: STATECAR_OPERATOR_CA
      value: (CA certificates)
    - name: STATECAR_TOKEN_FILE
      value: /var/run/statecar/identity/token
    - name: STATECAR_CACHE_DIR
      value: /var/run/statecar/scratch
    - name: DAPR_HTTP_ENDPOINT
      value: http://127.0.0.1:3510
    - name: TMPDIR
      value: /var/run/statecar/scratch
    - name: DAPR_COMPONENTS_SOCKETS_FOLDER
      value: /var/run/statecar/components
    ports:
    - name: state-http
      containerPort: 3510
      protocol: TCP
    - name: state-grpc
      containerPort: 50011
      protocol: TCP
    - name: state-metrics
      containerPort: 9510
      protocol: TCP
    resources:
      requests:
        cpu: 20m
        memory: 96Mi
      limits:
        memory: 512Mi
    securityContext:
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop:
        - ALL
      seccompProfile:
        type: RuntimeDefault
    volumeMounts:
    - name: statecar-identity
      mountPath: /var/run/statecar/identity
      readOnly: true
    - name: statecar-scratch
      mountPath: /var/run/statecar/scratch
      readOnly: false
    - name: dapr-components-unix-domain-socket
      mountPath: /var/run/statecar/components
    terminationMessagePolicy: FallbackToLogsOnError
    startupProbe:
      httpGet:
        path: /v1.0/healthz/outbound
        port: 3511
      periodSeconds: 1
      timeoutSeconds: 3
      failureThreshold: 600
    readinessProbe:
      httpGet:
        path: /v1.0/healthz
        port: 3511
      initialDelaySeconds: 0
      timeoutSeconds: 3
      periodSeconds: 2
      failureThreshold: 5
    livenessProbe:
      tcpSocket:
        port: 3511
      initialDelaySeconds: 180
      timeoutSeconds: 3
      periodSeconds: 10
      failureThreshold: 5
  volumes:
  - name: statecar-identity
    projected:
      sources:
      - serviceAccountToken:
          audience: statecar.io/operator
          expirationSeconds: 3600
          path: token
  - name: statecar-scratch
    emptyDir:
      medium: Memory
  - name: dapr-components-unix-domain-socket
    emptyDir: {}
