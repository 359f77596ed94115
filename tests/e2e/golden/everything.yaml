apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: statecar
  namespace: statecar-system
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
spec:
  secretName: statecar-issued-tls
  issuerRef:
    kind: ClusterIssuer
    name: internal
  duration: 2160h
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Always
  usages:
  - digital signature
  - server auth
  dnsNames:
  - statecar.statecar-system.svc
  - statecar.statecar-system.svc.cluster.local
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: statecar
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
rules:
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  resourceNames:
  - statecar
  - operator.statecar.io
  verbs:
  - get
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: statecar-apps
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
rules:
- apiGroups:
  - dapr.io
  resources:
  - components
  - resiliencies
  - configurations
  verbs:
  - list
  - watch
- apiGroups:
  - statecar.io
  resources:
  - lastgoodspecs
  verbs:
  - get
  - list
  - create
  - update
- apiGroups:
  - ''
  resources:
  - secrets
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - resourcequotas
  - limitranges
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: statecar
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: statecar
subjects:
- kind: ServiceAccount
  name: statecar
  namespace: statecar-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: statecar
  namespace: statecar-system
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/name: statecar-operator
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: statecar-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: statecar
        app.kubernetes.io/managed-by: Helm
        app.kubernetes.io/name: statecar-operator
        app.kubernetes.io/part-of: statecar
        app.kubernetes.io/version: 0.2.0
        team: platform
      annotations:
        example.com/owner: platform
    spec:
      serviceAccountName: statecar
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      imagePullSecrets:
      - name: registry
      nodeSelector:
        pool: system
      tolerations:
      - key: system
        operator: Exists
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys:
        - pod-template-hash
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: statecar-operator
      containers:
      - name: operator
        image: registry.example.com/statecar:12345678
        imagePullPolicy: IfNotPresent
        command:
        - statecar-operator
        env:
        - name: STATECAR_CONFIG
          value: '{"besideDapr":true,"caLifetime":"87600h","clusterDomain":"cluster.local","issueCertificates":false,"leafLifetime":"2160h","logLevel":"info","name":"statecar","namespace":"statecar-system","namespaces":["shop","1234"],"sidecar":{"cpuLimitUnderQuota":"500m","fullImage":"registry.example.com/statecar:12345678-full","image":"registry.example.com/statecar:12345678","imagePullPolicy":"IfNotPresent","imagePullSecrets":[{"name":"registry"}],"resources":{"limits":{"cpu":1,"memory":"512Mi"},"requests":{"cpu":"20m","memory":"96Mi"}}},"tlsSecret":"statecar-issued-tls"}'
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: USER
          value: statecar
        - name: MALLOC_MMAP_THRESHOLD_
          value: '131072'
        ports:
        - name: admission
          containerPort: 9443
        - name: stream
          containerPort: 9444
        - name: metrics
          containerPort: 8080
        startupProbe:
          httpGet:
            path: /livez
            port: metrics
          periodSeconds: 1
          timeoutSeconds: 5
          failureThreshold: 180
        readinessProbe:
          httpGet:
            path: /readyz
            port: metrics
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet:
            path: /livez
            port: metrics
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          limits:
            cpu: '1'
            memory: 512Mi
          requests:
            cpu: 50m
            memory: 160Mi
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: identity
          mountPath: /var/run/statecar/identity
          readOnly: true
        - name: scratch
          mountPath: /tmp
      volumes:
      - name: identity
        projected:
          sources:
          - serviceAccountToken:
              audience: statecar.io/operator
              expirationSeconds: 3600
              path: token
      - name: scratch
        emptyDir:
          medium: Memory
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: operator.statecar.io
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
webhooks:
- name: inject.statecar.io
  admissionReviewVersions:
  - v1
  sideEffects: None
  clientConfig:
    service:
      name: statecar
      namespace: statecar-system
      port: 443
      path: /pods
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: In
      values:
      - shop
      - '1234'
  failurePolicy: Fail
  timeoutSeconds: 10
  reinvocationPolicy: IfNeeded
  rules:
  - apiGroups:
    - ''
    apiVersions:
    - v1
    resources:
    - pods
    operations:
    - CREATE
    scope: Namespaced
  objectSelector:
    matchExpressions:
    - key: app.kubernetes.io/name
      operator: NotIn
      values:
      - statecar-operator
  matchConditions:
  - name: asks-for-a-sidecar
    expression: '[has(object.metadata.annotations) ? object.metadata.annotations :
      {}].exists(given, [''statecar''].exists(product, ![''statecar.io/enabled'',
      product + ''.io/enabled''].exists(name, name in given && given[name].trim().lowerAscii()
      in [''false'', ''f'', ''no'', ''n'', ''off'', ''0'']) && (given.exists(name,
      name.lowerAscii().matches(''^'' + product + ''[./]'') && given[name].trim()
      != '''') || has(object.metadata.labels) && (product + ''.io/enabled'') in object.metadata.labels)))'
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: statecar
  namespace: statecar-system
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: statecar-operator
  policyTypes:
  - Ingress
  - Egress
  ingress:
  - ports:
    - port: 9443
    from:
    - ipBlock:
        cidr: 192.0.2.0/28
  - ports:
    - port: 9444
    from:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: statecar-operator
    - podSelector:
        matchLabels:
          statecar.io/injected: 'true'
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: In
          values:
          - shop
          - '1234'
  - ports:
    - port: 8080
    from:
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          app.kubernetes.io/name: prometheus
  egress:
  - ports:
    - port: 443
    - port: 6443
    - port: 8443
    - port: 16443
  - ports:
    - port: 53
      protocol: UDP
    - port: 53
  - ports:
    - port: 9444
    to:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: statecar-operator
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: statecar-metrics
  namespace: shop
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
spec:
  podSelector:
    matchLabels:
      statecar.io/injected: 'true'
  policyTypes:
  - Ingress
  ingress:
  - ports:
    - port: 9090
    - port: 9510
    from:
    - namespaceSelector: {}
      podSelector:
        matchLabels:
          app.kubernetes.io/name: prometheus
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: statecar-to-operator
  namespace: shop
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
spec:
  podSelector:
    matchLabels:
      statecar.io/injected: 'true'
  policyTypes:
  - Egress
  egress:
  - ports:
    - port: 9444
    to:
    - podSelector:
        matchLabels:
          app.kubernetes.io/name: statecar-operator
      namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: statecar-system
  - ports:
    - port: 53
      protocol: UDP
    - port: 53
    to:
    - podSelector:
        matchLabels:
          k8s-app: kube-dns
      namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: kube-system
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: statecar
  namespace: statecar-system
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: statecar-operator
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: statecar-operator
  namespace: statecar-system
  labels:
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/version: 0.2.0
    release: prometheus
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: statecar-operator
  podMetricsEndpoints:
  - port: metrics
    honorLabels: true
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: statecar-sidecars
  namespace: statecar-system
  labels:
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/managed-by: Helm
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/version: 0.2.0
    release: prometheus
spec:
  namespaceSelector:
    matchNames:
    - shop
    - '1234'
  selector:
    matchLabels:
      statecar.io/injected: 'true'
  podMetricsEndpoints:
  - port: dapr-metrics
    relabelings:
    - action: drop
      sourceLabels:
      - __meta_kubernetes_pod_label_statecar_io_behind_dapr
      regex: 'true'
    - action: replace
      sourceLabels:
      - __meta_kubernetes_pod_label_dapr_io_app_id
      targetLabel: app_id
    metricRelabelings:
    - action: labeldrop
      regex: exported_(namespace|app_id)
  - port: state-metrics
    relabelings:
    - action: replace
      sourceLabels:
      - __meta_kubernetes_pod_label_dapr_io_app_id
      targetLabel: app_id
    metricRelabelings:
    - action: labeldrop
      regex: exported_(namespace|app_id)
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: statecar
  namespace: statecar-system
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
rules:
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - statecar-seal
  verbs:
  - get
  - update
- apiGroups:
  - ''
  resources:
  - secrets
  resourceNames:
  - statecar-issued-tls
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: statecar
  namespace: statecar-system
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: statecar
subjects:
- kind: ServiceAccount
  name: statecar
  namespace: statecar-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: statecar-apps
  namespace: '1234'
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: statecar-apps
subjects:
- kind: ServiceAccount
  name: statecar
  namespace: statecar-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: statecar-apps
  namespace: shop
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: statecar-apps
subjects:
- kind: ServiceAccount
  name: statecar
  namespace: statecar-system
---
apiVersion: v1
kind: Secret
metadata:
  name: statecar-seal
  namespace: statecar-system
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
---
apiVersion: v1
kind: Service
metadata:
  name: statecar
  namespace: statecar-system
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
spec:
  selector:
    app.kubernetes.io/name: statecar-operator
  ports:
  - name: https-admission
    port: 443
    targetPort: admission
  - name: tls-stream
    port: 9444
    targetPort: stream
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: statecar
  namespace: statecar-system
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: statecar
  labels:
    app.kubernetes.io/part-of: statecar
    app.kubernetes.io/instance: statecar
    app.kubernetes.io/version: 0.2.0
    app.kubernetes.io/managed-by: Helm
webhooks:
- name: components.statecar.io
  admissionReviewVersions:
  - v1
  sideEffects: None
  clientConfig:
    service:
      name: statecar
      namespace: statecar-system
      port: 443
      path: /components
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: In
      values:
      - shop
      - '1234'
  failurePolicy: Ignore
  timeoutSeconds: 3
  rules:
  - apiGroups:
    - dapr.io
    apiVersions:
    - v1alpha1
    resources:
    - components
    operations:
    - CREATE
    - UPDATE
    - DELETE
    scope: Namespaced
- name: resiliencies.statecar.io
  admissionReviewVersions:
  - v1
  sideEffects: None
  clientConfig:
    service:
      name: statecar
      namespace: statecar-system
      port: 443
      path: /resiliencies
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: In
      values:
      - shop
      - '1234'
  failurePolicy: Ignore
  timeoutSeconds: 3
  rules:
  - apiGroups:
    - dapr.io
    apiVersions:
    - v1alpha1
    resources:
    - resiliencies
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
- name: configurations.statecar.io
  admissionReviewVersions:
  - v1
  sideEffects: None
  clientConfig:
    service:
      name: statecar
      namespace: statecar-system
      port: 443
      path: /configurations
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: In
      values:
      - shop
      - '1234'
  failurePolicy: Ignore
  timeoutSeconds: 3
  rules:
  - apiGroups:
    - dapr.io
    apiVersions:
    - v1alpha1
    resources:
    - configurations
    operations:
    - CREATE
    - UPDATE
    scope: Namespaced
