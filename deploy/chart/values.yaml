# Install into a namespace whose Pod Security level is privileged: see deploy/namespace.yaml.

image: localhost/throttletrace:0.1.0
imagePullSecrets: []

# On each node. Incidents outlive the recorder's pod there.
dir: /var/lib/throttletrace
maxSize: 512Mi
maxAge: 14d
# Further flags of `throttletrace record`, such as --before=5m.
extraArgs: []
port: 9790
# Who may read /metrics, which names each pod of the node: the `from` of a NetworkPolicy, such as
#   - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } }
# With none, every pod may.
metricsReaders: []
# On the pod's loopback, for the plugin's `top` and `incidents`.
pluginPort: 9791

# Without the API server, probe settings are inferred and a liveness kill is only suspected.
askApiServer: true
# Post each verdict as a Warning on the pod and its owner. It needs askApiServer.
events: true
# For a node on which the listed capabilities are not enough.
privileged: false
# A SecurityContextConstraints for this namespace's pods. `helm install` on OpenShift adds it anyway.
openShift: false

# No CPU limit: a recorder that is throttled loses records.
resources:
  requests: { cpu: 20m, memory: 96Mi }
  limits: { memory: 384Mi }
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists

# A ServiceMonitor and a PrometheusRule, which need the Prometheus Operator, and a dashboard for
# Grafana's sidecar.
monitoring:
  enabled: false
  # What your Prometheus selects by, such as `release: kube-prometheus-stack`.
  labels: {}
  # At most 30s, or the last values of a departed pod may be missed.
  interval: 30s
