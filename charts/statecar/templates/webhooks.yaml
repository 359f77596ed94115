{{- /* Older replicas know it as `statecar`. With that one's CA they go on admitting until a new one starts. */}}
{{- $older := lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "statecar" }}
{{- /* Once Helm has set that field, an upgrade that left it out would remove it, and refuse pods for a moment. */}}
{{- $present := lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "operator.statecar.io" }}
{{- if dig "metadata" "annotations" "statecar.io/ca-set-by-chart" "" $present }}
{{- $older = $present }}
{{- end }}
{{- $caBundle := dig "clientConfig" "caBundle" "" (first ($older.webhooks | default (list dict))) }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  # They are called in order of name: this one after dapr-sidecar-injector, and before pod-identity-webhook.
  name: operator.statecar.io
  labels: {{- include "statecar.labels" . | nindent 4 }}
  {{- if $caBundle }}
  annotations: {statecar.io/ca-set-by-chart: "true"}
  {{- end }}
webhooks:
  - name: inject.statecar.io
    {{- include "statecar.webhook" (dict "root" . "path" "/pods" "caBundle" $caBundle) | nindent 4 }}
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
      - name: asks-for-a-sidecar
        expression: >-
          [has(object.metadata.annotations) ? object.metadata.annotations : {}].exists(given,
          ['statecar'{{ if not .Values.besideDapr }}, 'dapr'{{ end }}].exists(product,
          !['statecar.io/enabled', product + '.io/enabled'].exists(name, name in given
          && given[name].trim().lowerAscii() in ['false', 'f', 'no', 'n', 'off', '0'])
          && (given.exists(name, name.lowerAscii().matches('^' + product + '[./]') && given[name].trim() != '')
          || has(object.metadata.labels) && (product + '.io/enabled') in object.metadata.labels)))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: statecar
  labels: {{- include "statecar.labels" . | nindent 4 }}
webhooks:
  {{- range $resource := list "components" "resiliencies" "configurations" }}
  - name: {{ $resource }}.statecar.io
    {{- include "statecar.webhook" (dict "root" $ "path" (print "/" $resource)) | nindent 4 }}
    # An outage must not stop an apply: what this would refuse is never served either.
    failurePolicy: Ignore
    timeoutSeconds: 3
    rules:
      - apiGroups: [dapr.io]
        apiVersions: [v1alpha1]
        resources: [{{ $resource }}]
        operations: [CREATE, UPDATE{{ if eq $resource "components" }}, DELETE{{ end }}]
        scope: Namespaced
  {{- end }}
