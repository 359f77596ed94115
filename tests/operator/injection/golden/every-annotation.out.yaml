# warning: the annotation dapr.io/placement-host-address has no effect
# warning: the annotation dapr.io/sidecar-image has no effect
metadata:
  generateName: orders-
  labels:
    app: orders
    statecar.io/injected: 'true'
    dapr.io/sidecar-injected: 'true'
    dapr.io/app-id: orders
    dapr.io/metrics-enabled: 'true'
  annotations:
    dapr.io/enabled: 'True'
    dapr.io/app-id: overridden
    statecar.io/app-id: orders
    dapr.io/app-port: '8080'
    dapr.io/app-channel-address: 127.0.0.2
    dapr.io/config: state-only
    dapr.io/log-level: DEBUG
    dapr.io/log-as-json: 'yes'
    dapr.io/enable-api-logging: 'on'
    dapr.io/metrics-port: '9191'
    dapr.io/grpc-port: '50055'
    dapr.io/sidecar-listen-addresses: 127.0.0.1, [::1]
    dapr.io/api-token-secret: api
    dapr.io/env: REGION=eu,HOSTS=a:1,b:2, EMPTY=
    dapr.io/env-from-secret: PASSWORD=redis:password,TOKEN=token
    dapr.io/volume-mounts: certificates:/certificates
    dapr.io/volume-mounts-rw: data:/data/
    dapr.io/sidecar-cpu-request: 100m
    dapr.io/sidecar-cpu-limit: '1'
    dapr.io/sidecar-memory-request: 1Gi
    dapr.io/sidecar-liveness-probe-delay-seconds: '0'
    dapr.io/sidecar-readiness-probe-threshold: '9'
    dapr.io/http-max-request-size: '16'
    dapr.io/read-buffer-size: 128Ki
    dapr.io/graceful-shutdown-seconds: '20'
    dapr.io/block-shutdown-duration: 3s
    dapr.io/unix-domain-socket-path: /sockets
    dapr.io/sidecar-seccomp-profile-type: RuntimeDefault
    dapr.io/enable-native-sidecar: 'false'
    dapr.io/sidecar-image: daprio/daprd:1.18.1
    dapr.io/placement-host-address: placement:50005
spec:
  securityContext:
    runAsUser: 0
  containers:
  - name: app
    image: orders:1
    env:
    - name: APP_PROTOCOL
      value: grpc
    - name: DAPR_HTTP_PORT
      value: '3500'
    - name: DAPR_GRPC_PORT
      value: '50055'
    - name: STATECAR_HTTP_PORT
      value: '3500'
    - name: STATECAR_GRPC_PORT
      value: '50055'
    volumeMounts:
    - name: statecar-sockets
      mountPath: /sockets
  - name: helper
    image: helper:1
    volumeMounts:
    - name: statecar-sockets
      mountPath: /sockets
    env:
    - name: DAPR_HTTP_PORT
      value: '3500'
    - name: DAPR_GRPC_PORT
      value: '50055'
    - name: APP_PROTOCOL
      value: http
    - name: STATECAR_HTTP_PORT
      value: '3500'
    - name: STATECAR_GRPC_PORT
      value: '50055'
  volumes:
  - name: certificates
    secret:
      secretName: certificates
  - name: data
    emptyDir: {}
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
  - name: statecar-sockets
    emptyDir:
      medium: Memory
  initContainers:
  - name: daprd
    image: registry.example.com/statecar:1
    imagePullPolicy: IfNotPresent
    restartPolicy: Always
    command:
    - statecar
    - run
    args:
    - --mode=kubernetes
    - --app-id=orders
    - --app-port=8080
    - --app-channel-address=127.0.0.2
    - --config=state-only
    - --dapr-http-port=3500
    - --dapr-grpc-port=50055
    - --dapr-public-port=3501
    - --dapr-listen-addresses=127.0.0.1,[::1]
    - --enable-metrics=true
    - --metrics-port=9191
    - --log-level=debug
    - --log-as-json=true
    - --enable-api-logging=true
    - --max-body-size=16Mi
    - --read-buffer-size=131072
    - --dapr-graceful-shutdown-seconds=20
    - --dapr-block-shutdown-duration=3s
    - --unix-domain-socket=/var/run/statecar/sockets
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
      value: unix:///var/run/statecar/sockets/dapr-orders-http.socket
    - name: DAPR_API_TOKEN
      valueFrom:
        secretKeyRef:
          name: api
          key: token
    - name: DAPR_ENV_KEYS
      value: REGION HOSTS EMPTY PASSWORD TOKEN
    - name: TMPDIR
      value: /var/run/statecar/scratch
    - name: REGION
      value: eu
    - name: HOSTS
      value: a:1,b:2
    - name: EMPTY
      value: ''
    - name: PASSWORD
      valueFrom:
        secretKeyRef:
          name: redis
          key: password
    - name: TOKEN
      valueFrom:
        secretKeyRef:
          name: token
          key: token
    ports:
    - name: dapr-http
      containerPort: 3500
      protocol: TCP
    - name: dapr-grpc
      containerPort: 50055
      protocol: TCP
    - name: dapr-metrics
      containerPort: 9191
      protocol: TCP
    resources:
      requests:
        cpu: 100m
        memory: 1Gi
      limits:
        cpu: '1'
        memory: 1Gi
    securityContext:
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop:
        - ALL
      runAsUser: 65532
      seccompProfile:
        type: RuntimeDefault
    volumeMounts:
    - name: statecar-identity
      mountPath: /var/run/statecar/identity
      readOnly: true
    - name: statecar-scratch
      mountPath: /var/run/statecar/scratch
      readOnly: false
    - name: statecar-sockets
      mountPath: /var/run/statecar/sockets
      readOnly: false
    - name: certificates
      mountPath: /certificates
      readOnly: true
    - name: data
      mountPath: /data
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
      failureThreshold: 9
    livenessProbe:
      tcpSocket:
        port: 3501
      initialDelaySeconds: 0
      timeoutSeconds: 3
      periodSeconds: 10
      failureThreshold: 5
