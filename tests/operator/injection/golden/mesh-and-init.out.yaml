metadata:
  name: orders-0
  annotations:
    dapr.io/enabled: 'true'
    dapr.io/enable-metrics: 'false'
  labels:
    statecar.io/injected: 'true'
    dapr.io/sidecar-injected: 'true'
    dapr.io/app-id: orders-0
    dapr.io/metrics-enabled: 'false'
spec:
  securityContext:
    seccompProfile:
      type: Localhost
      localhostProfile: own.json
  initContainers:
  - name: istio-init
    image: istio:1
  - name: istio-proxy
    image: istio:1
    restartPolicy: Always
  - name: daprd
    image: registry.example.com/statecar:1
    imagePullPolicy: IfNotPresent
    restartPolicy: Always
    command:
    - statecar
    - run
    args:
    - --mode=kubernetes
    - --app-id=orders-0
    - --dapr-http-port=3500
    - --dapr-grpc-port=50001
    - --dapr-public-port=3501
    - --enable-metrics=false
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
    - name: TMPDIR
      value: /var/run/statecar/scratch
    ports:
    - name: dapr-http
      containerPort: 3500
      protocol: TCP
    - name: dapr-grpc
      containerPort: 50001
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
    volumeMounts:
    - name: statecar-identity
      mountPath: /var/run/statecar/identity
      readOnly: true
    - name: statecar-scratch
      mountPath: /var/run/statecar/scratch
      readOnly: false
    terminationMessagePolicy: FallbackToLogsOnError
    startupProbe:
      httpGet:
        path: /v1.0/healthz/outbound
        port: 3501
      periodSeconds: 1
      timeoutSeconds: 3
      failureThreshold: 600
    readinessProbe:
      httpGet:
        path: /v1.0/healthz
        port: 3501
      initialDelaySeconds: 0
      timeoutSeconds: 3
      periodSeconds: 2
      failureThreshold: 5
    livenessProbe:
      tcpSocket:
        port: 3501
      initialDelaySeconds: 180
      timeoutSeconds: 3
      periodSeconds: 10
      failureThreshold: 5
  - name: migrate
    image: orders:1
  containers:
  - name: app
    image: orders:1
    fieldOfAFutureKubernetes: kept
    env:
    - name: DAPR_HTTP_PORT
      value: '3500'
    - name: DAPR_GRPC_PORT
      value: '50001'
    - name: APP_PROTOCOL
      value: http
    - name: STATECAR_HTTP_PORT
      value: '3500'
    - name: STATECAR_GRPC_PORT
      value: '50001'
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
