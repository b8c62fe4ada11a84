apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# There is no API server to ask, and nothing needs kubelet's own API.
enableServer: false
authentication: { webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
cgroupDriver: systemd
staticPodPath: /etc/kubernetes/manifests
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 20Mi }
logging: { format: json, verbosity: 3 }
