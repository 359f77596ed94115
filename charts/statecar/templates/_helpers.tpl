{{/* Names do not depend on the release: a cluster has one Statecar, and running sidecars hold its address. */}}
{{- define "statecar.labels" -}}
app.kubernetes.io/part-of: statecar
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "statecar.metadata" -}}
name: statecar
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "statecar.labels" . | nindent 2 }}
{{- end }}

{{- define "statecar.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
{{- end }}

{{- define "statecar.selector" -}}
app.kubernetes.io/name: statecar-operator
{{- end }}

{{- define "statecar.image" -}}
{{ .Values.image.repository }}:{{ kindIs "string" .Values.image.tag | ternary .Values.image.tag (int64 .Values.image.tag) }}
{{- end }}

{{/* A digest after the tag is that of one image, so the other goes without it. */}}
{{- define "statecar.fullImage" -}}
{{- $image := include "statecar.image" . }}
{{- $tagged := splitList "@" $image | first }}
{{- hasSuffix "-full" $tagged | ternary $image (print $tagged "-full") }}
{{- end }}

{{- define "statecar.priorityClassName" -}}
{{ .Values.priorityClassName | default (empty (.Values.priorityClass).create | ternary "" "statecar") }}
{{- end }}

{{- define "statecar.tlsSecret" -}}
{{- with .Values.certificates }}
{{- if and .existingSecret .certManager.issuerRef }}
{{- fail "set certificates.existingSecret or certificates.certManager.issuerRef, not both" }}
{{- end }}
{{- .existingSecret | default (empty .certManager.issuerRef | ternary "statecar-tls" "statecar-issued-tls") }}
{{- end }}
{{- end }}

{{- define "statecar.issuesCertificates" -}}
{{ if not (or .Values.certificates.existingSecret .Values.certificates.certManager.issuerRef) }}true{{ end }}
{{- end }}

{{- define "statecar.config" -}}
name: statecar
namespace: {{ .Release.Namespace | quote }}
namespaces: {{ toJson .Values.namespaces }}
besideDapr: {{ .Values.besideDapr }}
clusterDomain: {{ .Values.clusterDomain | quote }}
tlsSecret: {{ include "statecar.tlsSecret" . | quote }}
issueCertificates: {{ not (empty (include "statecar.issuesCertificates" .)) }}
caLifetime: {{ .Values.certificates.caLifetime }}
leafLifetime: {{ .Values.certificates.leafLifetime }}
logLevel: {{ .Values.logLevel }}
sidecar:
  image: {{ .Values.sidecar.image | default (include "statecar.image" .) | quote }}
  fullImage: {{ .Values.sidecar.fullImage | default (include "statecar.fullImage" .) | quote }}
  {{- with .Values.sidecar.cpuLimitUnderQuota }}
  cpuLimitUnderQuota: {{ quote . }}
  {{- end }}
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  imagePullSecrets: {{ toJson .Values.sidecar.imagePullSecrets }}
  resources: {{ .Values.sidecar.resources | default dict | toJson }}
{{- end }}

{{- define "statecar.containerSecurity" -}}
runAsNonRoot: true
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* The operator fills in caBundle, so that rendering never depends on a cluster or on chance. */}}
{{- define "statecar.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  {{- with .caBundle }}
  caBundle: {{ . }}
  {{- end }}
  service:
    name: statecar
    namespace: {{ .root.Release.Namespace | quote }}
    port: 443
    path: {{ .path }}
{{- with .root.Values.namespaces }}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
{{- end }}
{{- end }}
