apiVersion: v1
kind: Service
metadata: {{- include "statecar.metadata" . | nindent 2 }}
spec:
  selector: {{- include "statecar.selector" . | nindent 4 }}
  ports:
    - {name: https-admission, port: 443, targetPort: admission}
    - {name: tls-stream, port: 9444, targetPort: stream}
