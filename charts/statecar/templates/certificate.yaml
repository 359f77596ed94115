{{- with .Values.certificates.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "statecar.metadata" $ | nindent 2 }}
spec:
  secretName: {{ include "statecar.tlsSecret" $ }}
  issuerRef: {{ toJson . }}
  duration: {{ $.Values.certificates.leafLifetime }}
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  usages: [digital signature, server auth]
  dnsNames:
    - statecar.{{ $.Release.Namespace }}.svc
    - statecar.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}
{{- end }}
