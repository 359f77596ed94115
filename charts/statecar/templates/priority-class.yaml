{{- if (.Values.priorityClass).create }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "statecar.priorityClassName" . | quote }}
  labels: {{- include "statecar.labels" . | nindent 4 }}
value: {{ hasKey .Values.priorityClass "value" | ternary .Values.priorityClass.value 1000000 | int64 }}
description: Statecar's operator, without which no pod that asks for a sidecar can start.
{{- end }}
