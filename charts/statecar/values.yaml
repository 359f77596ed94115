# One image holds the operator and the sidecar. Build it from the Dockerfile and push it to your registry.
image:
  repository: statecar.local/statecar
  tag: dev
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Leave the CRDs and dapr.io/enabled to a Dapr in the same cluster. A pod with both switches gets both sidecars.
besideDapr: false
# Serve only these namespaces, which must exist. Empty means all.
namespaces: []
clusterDomain: cluster.local

replicas: 2
logLevel: info
resources:
  requests: {cpu: 50m, memory: 160Mi}
  limits: {memory: 512Mi}
podDisruptionBudget:
  enabled: true
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# Empty prefers separate nodes.
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}

# Defaults for injected sidecars.
sidecar:
  # Empty means the image above.
  image: ""
  # Added to each injected pod, so they must exist in its namespace.
  imagePullSecrets: []
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 512Mi}

certificates:
  caLifetime: 87600h
  leafLifetime: 2160h
  # A Secret of your own, with ca.crt, tls.crt and tls.key.
  existingSecret: ""
  certManager:
    # For example {kind: ClusterIssuer, name: internal-ca}. The issuer must fill in ca.crt.
    issuerRef: {}

podMonitor:
  enabled: false
  labels: {}
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
