# What kubelet would have been given. Only the first is Guaranteed.
apiVersion: v1
kind: Pod
metadata: { name: inside, namespace: shop }
spec:
  containers:
    - name: api
      resources: { requests: { cpu: 100m }, limits: { cpu: 100m } }
      livenessProbe: { httpGet: { path: /healthz, port: 8081 }, timeoutSeconds: 3 }
    - name: exec
      resources: { limits: { cpu: 1 } }
      readinessProbe: { exec: { command: [/pod, check] }, timeoutSeconds: 3 }
      livenessProbe: { exec: { command: [/pod, fail] }, timeoutSeconds: 3 }
    - name: shared
      resources: { limits: { cpu: 1 } }
      readinessProbe: { exec: { command: [/pod, check] }, timeoutSeconds: 3 }
    - name: crash
      resources: { limits: { cpu: 1 } }
---
apiVersion: v1
kind: Pod
metadata: { name: outside, namespace: shop }
spec:
  containers:
    - name: api
      resources: { requests: { cpu: 50m }, limits: { cpu: 100m } }
      livenessProbe: { httpGet: { path: /healthz, port: 8082 }, timeoutSeconds: 3 }
    - name: exec
      resources: { limits: { cpu: 1 } }
      readinessProbe: { exec: { command: [/pod, check] }, timeoutSeconds: 3 }
      livenessProbe: { exec: { command: [/pod, fail] }, timeoutSeconds: 3 }
    - name: shared
      resources: { limits: { cpu: 1 } }
      readinessProbe: { exec: { command: [/pod, check] }, timeoutSeconds: 3 }
    - name: crash
      resources: { limits: { cpu: 1 } }
