apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: statecar
  labels: {{- include "statecar.labels" . | nindent 4 }}
webhooks:
  - name: inject.statecar.io
    {{- include "statecar.webhook" (dict "root" . "path" "/pods") | nindent 4 }}
    # A pod that asked for a sidecar never starts without one. No other pod gets here.
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: NotIn, values: [statecar-operator]}
    matchConditions:
      - name: opted-in
        expression: >-
          has(object.metadata.annotations) && ('statecar.io/enabled' in object.metadata.annotations
          && object.metadata.annotations['statecar.io/enabled'].trim() != ''
          ? object.metadata.annotations['statecar.io/enabled'].trim().lowerAscii() == 'true'
          {{- if .Values.besideDapr }}
          : false)
          {{- else }}
          : 'dapr.io/enabled' in object.metadata.annotations
          && object.metadata.annotations['dapr.io/enabled'].trim().lowerAscii() == 'true')
          {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: statecar
  labels: {{- include "statecar.labels" . | nindent 4 }}
webhooks:
  {{- range $resource := list "components" "resiliencies" }}
  - name: {{ $resource }}.statecar.io
    {{- include "statecar.webhook" (dict "root" $ "path" (print "/" $resource)) | nindent 4 }}
    # It only warns, so an outage must not stop an apply.
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - apiGroups: [dapr.io]
        apiVersions: [v1alpha1]
        resources: [{{ $resource }}]
        operations: [CREATE, UPDATE]
        scope: Namespaced
  {{- end }}
