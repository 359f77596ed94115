apiVersion: apps/v1
kind: Deployment
metadata: {{- include "statecar.metadata" . | nindent 2 }}
    {{- include "statecar.selector" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "statecar.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "statecar.selector" . | fromYaml) (include "statecar.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: statecar
      enableServiceLinks: false
      {{- with include "statecar.priorityClassName" . }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "statecar.selector" . | nindent 14 }}
        {{- end }}
      containers:
        - name: operator
          image: {{ include "statecar.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [statecar-operator]
          env:
            - name: STATECAR_CONFIG
              value: {{ include "statecar.config" . | fromYaml | toJson | quote }}
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            # kopf needs a user name, and a platform may assign an id that has none.
            - {name: USER, value: statecar}
            # Keeps each stream's large and mostly unused TLS buffer out of resident memory.
            - {name: MALLOC_MMAP_THRESHOLD_, value: "131072"}
          ports:
            - {name: admission, containerPort: 9443}
            - {name: stream, containerPort: 9444}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- include "statecar.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: identity, mountPath: /var/run/statecar/identity, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        # What replicas show each other. The API server does not accept it.
        - name: identity
          projected:
            sources:
              - serviceAccountToken: {audience: statecar.io/operator, expirationSeconds: 3600, path: token}
        - name: scratch
          emptyDir: {medium: Memory}
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "statecar.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "statecar.selector" . | nindent 6 }}
{{- end }}
