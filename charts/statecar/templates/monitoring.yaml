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
      # A Component's series keep its namespace, and do not take the operator's.
      honorLabels: true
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
    {{- range $port := list "dapr-metrics" "state-metrics" }}
    - port: {{ $port }}
      relabelings:
        {{- if eq $port "dapr-metrics" }}
        # Behind daprd, that port is daprd's.
        - {action: drop, sourceLabels: [__meta_kubernetes_pod_label_statecar_io_behind_dapr], regex: "true"}
        {{- end }}
        # So that `up` names the app too.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_dapr_io_app_id], targetLabel: app_id}
      # The target's labels win, so that no pod can speak for another namespace.
      metricRelabelings:
        - {action: labeldrop, regex: exported_(namespace|app_id)}
    {{- end }}
{{- end }}
{{- /* With --reuse-values, an earlier release's values lack these. */}}
{{- $alerts := merge (dict) (.Values.prometheusRule | default dict) (dict "without" list "labels" dict) }}
{{- if $alerts.enabled }}
{{- $groups := (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $unknown := $alerts.without }}
{{- range $group := $groups }}
{{- $kept := list }}
{{- range $rule := $group.rules }}
{{- $unknown = without $unknown $rule.alert }}
{{- with $alerts.runbookUrl }}
{{- $_ := set $rule.annotations "runbook_url" (printf "%s#%s" . (lower $rule.alert)) }}
{{- end }}
{{- if not (has $rule.alert $alerts.without) }}
{{- $kept = append $kept $rule }}
{{- end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "prometheusRule.without has %s, but docs/runbook.md lists no such alert" (join ", " .)) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: statecar
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "statecar.labels" . | fromYaml) $alerts.labels | toYaml | nindent 4 }}
spec:
  groups: {{- toYaml $groups | nindent 4 }}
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
  statecar-sidecars.json: {{ .Files.Get "files/dashboard-sidecars.json" | fromJson | toJson | quote }}
{{- end }}
