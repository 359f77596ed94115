{{- /* `helm upgrade --reuse-values` leaves out the defaults of values that the installed chart lacked. */}}
{{- if (.Values.networkPolicy).enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $operator := dict "matchLabels" (include "statecar.selector" . | fromYaml) }}
{{- $injected := dict "matchLabels" (dict "statecar.io/injected" "true") }}
{{- $anyPrometheus := dict "namespaceSelector" dict "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" "prometheus")) }}
{{- $prometheus := $policy.prometheus | default (list $anyPrometheus) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "statecar.metadata" . | nindent 2 }}
spec:
  podSelector: {{ toJson $operator }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 9443}]
      {{- with $policy.apiServer }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{port: 9444}]
      from:
        - podSelector: {{ toJson $operator }}
        - podSelector: {{ toJson $injected }}
          {{- with .Values.namespaces }}
          namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
          {{- else }}
          namespaceSelector: {}
          {{- end }}
        {{- range $policy.otherSidecars }}
        - {{ toJson . }}
        {{- end }}
    - ports: [{port: 8080}]
      from: {{ toJson $prometheus }}
  egress:
    - ports:
        {{- range $policy.apiServerPorts | default (list 443 6443 8443 16443) }}
        - port: {{ int . }}
        {{- end }}
    # Some platforms give pods the API server's name in place of its address.
    - ports: [{port: 53, protocol: UDP}, {port: 53}]
    - ports: [{port: 9444}]
      to:
        - podSelector: {{ toJson $operator }}
{{- range $policy.namespacesDenyingIngress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: statecar-metrics
  namespace: {{ quote . }}
  labels: {{- include "statecar.labels" $ | nindent 4 }}
spec:
  podSelector: {{ toJson $injected }}
  policyTypes: [Ingress]
  ingress:
    # Alone, and behind daprd. By number, as not every network plugin finds an init container's port by name.
    - ports: [{port: 9090}, {port: 9510}]
      from: {{ toJson $prometheus }}
{{- end }}
{{- range $policy.namespacesDenyingEgress }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: statecar-to-operator
  namespace: {{ quote . }}
  labels: {{- include "statecar.labels" $ | nindent 4 }}
spec:
  podSelector: {{ toJson $injected }}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 9444}]
      to:
        - podSelector: {{ toJson $operator }}
          namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
    - ports: [{port: 53, protocol: UDP}, {port: 53}]
      to:
        - podSelector:
            matchLabels: {k8s-app: kube-dns}
          namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
{{- end }}
{{- end }}
