{{- /* lookup finds nothing under `helm template`, whose output must be safe to apply as it is. */}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- $namespace := first .Values.namespaces | default .Release.Namespace }}
apiVersion: dapr.io/v1alpha1
kind: Component
metadata:
  name: statecar-test
  namespace: {{ quote $namespace }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
scopes: [statecar-test]
spec:
  type: state.in-memory
  version: v1
  metadata: []
---
apiVersion: v1
kind: Pod
metadata:
  name: statecar-test
  namespace: {{ quote $namespace }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    statecar.io/enabled: "true"
    statecar.io/app-id: statecar-test
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
  {{- with index $.Values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  containers:
    - name: test
      image: {{ include "statecar.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: 250m, memory: 128Mi}
      securityContext: {{- include "statecar.containerSecurity" . | nindent 8 }}
      command:
        - python
        - -c
        - |
          import json, urllib.request, uuid
          store, value = "http://localhost:3500/v1.0/state/statecar-test", str(uuid.uuid4())
          body = json.dumps([{"key": "probe", "value": value}]).encode()
          urllib.request.urlopen(urllib.request.Request(store, body, {"Content-Type": "application/json"}))
          assert json.load(urllib.request.urlopen(store + "/probe")) == value
          print("saved a key and read it back")
{{- end }}
