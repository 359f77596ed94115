{{- if .Values.podMonitor.enabled }}
{{- $labels := merge (include "statecar.labels" . | fromYaml) .Values.podMonitor.labels }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: statecar-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "statecar.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: statecar-sidecars
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  namespaceSelector: {{ empty .Values.namespaces | ternary (dict "any" true) (dict "matchNames" .Values.namespaces) | toJson }}
  selector:
    matchLabels: {statecar.io/injected: "true"}
  podMetricsEndpoints:
    - port: dapr-metrics
      # Behind daprd, that port is daprd's.
      relabelings:
        - {action: drop, sourceLabels: [__meta_kubernetes_pod_label_statecar_io_behind_dapr], regex: "true"}
    - port: state-metrics
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: statecar-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "statecar.labels" . | fromYaml) .Values.grafanaDashboard.labels | toYaml | nindent 4 }}
data:
  statecar.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
