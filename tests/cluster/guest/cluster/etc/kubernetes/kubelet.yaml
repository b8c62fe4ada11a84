apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# The guest has no network, so only its API server can reach kubelet.
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
tlsCertFile: /etc/kubernetes/pki/server.crt
tlsPrivateKeyFile: /etc/kubernetes/pki/server.key
cgroupDriver: systemd
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 20Mi }
# These shorten the waits for an eviction and for a restart.
volumeStatsAggPeriod: 5s
featureGates: { KubeletCrashLoopBackOffMax: true }
crashLoopBackOff: { maxContainerRestartPeriod: 5s }
logging: { format: json, verbosity: 2 }
