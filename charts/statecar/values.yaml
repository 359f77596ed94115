# One image holds the operator and the sidecar. Build it from the Dockerfile and push it to your registry.
# Name the full image here to give every sidecar every driver.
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
  limits: {cpu: "1", memory: 512Mi}
podDisruptionBudget:
  enabled: true
priorityClassName: ""
# Creates that class, or one named statecar. No pod that asks for a sidecar starts while the operator is down.
priorityClass:
  create: false
  value: 1000000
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
  # For pods with statecar.io/sidecar-image: full. Empty means the image above, with -full after its tag.
  fullImage: ""
  # Added to each injected pod, so they must exist in its namespace.
  imagePullSecrets: []
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 512Mi}
  # The CPU limit of a sidecar that would have none, in a namespace whose quota demands one.
  cpuLimitUnderQuota: 500m

networkPolicy:
  enabled: false
  # The next three are lists of NetworkPolicy peers.
  # Who may call the webhooks. Empty means anyone, as the API server's address differs by cluster.
  apiServer: []
  # Who may read metrics. Empty means the pods labelled app.kubernetes.io/name=prometheus.
  prometheus: []
  # Who may follow definitions besides injected pods, such as the nodes of those that have hostNetwork.
  otherSidecars: []
  # Must have the port that `kubectl get endpointslice kubernetes -n default` shows.
  apiServerPorts: [443, 6443, 8443, 16443]
  # App namespaces that already deny by default. In any other, a policy would cut off the app's own traffic.
  namespacesDenyingIngress: []
  namespacesDenyingEgress: []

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
prometheusRule:
  enabled: false
  labels: {}
  # The names of alerts to leave out.
  without: []
  # Where you publish docs/runbook.md. Each alert then links to its entry.
  runbookUrl: ""
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
