{{- define "statecar.binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not .namespace }}Cluster{{ end }}RoleBinding
metadata:
  name: {{ .role }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "statecar.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .role }}}
subjects:
  - {kind: ServiceAccount, name: statecar, namespace: {{ quote .root.Release.Namespace }}}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata: {{- include "statecar.metadata" . | nindent 2 }}
---
# In its own namespace: its certificate, its sealing key, and finding the other replicas.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "statecar.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [statecar-seal], verbs: [get, update]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "statecar.tlsSecret" . | quote }}]
    {{- if include "statecar.issuesCertificates" . }}
    verbs: [get, update]
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
    {{- else }}
    verbs: [get]
    {{- end }}
{{- include "statecar.binding" (dict "root" . "kind" "Role" "role" "statecar" "namespace" .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: statecar
  labels: {{- include "statecar.labels" . | nindent 4 }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [statecar, operator.statecar.io]
    verbs: [get, patch]
{{- include "statecar.binding" (dict "root" . "kind" "ClusterRole" "role" "statecar") }}
---
# In each namespace that it serves.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: statecar-apps
  labels: {{- include "statecar.labels" . | nindent 4 }}
rules:
  - {apiGroups: [dapr.io], resources: [components, resiliencies, configurations], verbs: [list, watch]}
  - {apiGroups: [statecar.io], resources: [lastgoodspecs], verbs: [get, list, create, update]}
  {{- if not .Values.besideDapr }}
  - {apiGroups: [dapr.io], resources: [components/status], verbs: [patch]}
  {{- end }}
  - {apiGroups: [""], resources: [secrets, pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
{{- range .Values.namespaces | default (list "") }}
{{- include "statecar.binding" (dict "root" $ "kind" "ClusterRole" "role" "statecar-apps" "namespace" .) }}
{{- end }}
