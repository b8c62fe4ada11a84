# One container for each kind of probe but HTTP. They time out during the stall, and never restart.
apiVersion: v1
kind: Pod
metadata: { name: kinds, namespace: shop }
spec:
  volumes: [{ name: control, hostPath: { path: /run/control } }]
  containers:
    - name: https
      image: e2e.invalid/protocols:1
      imagePullPolicy: Never
      command: [/protocols, https]
      volumeMounts: [{ name: control, mountPath: /control }]
      resources: { requests: { cpu: 100m }, limits: { cpu: 500m } }
      livenessProbe:
        httpGet: { path: /healthz, port: 8443, scheme: HTTPS }
        periodSeconds: 4
        failureThreshold: 1000
    - name: grpc
      image: e2e.invalid/protocols:1
      imagePullPolicy: Never
      command: [/protocols, grpc]
      volumeMounts: [{ name: control, mountPath: /control }]
      resources: { requests: { cpu: 100m }, limits: { cpu: 500m } }
      livenessProbe:
        grpc: { port: 9090 }
        periodSeconds: 4
        failureThreshold: 1000
    - name: tcp
      image: e2e.invalid/protocols:1
      imagePullPolicy: Never
      command: [/protocols, tcp]
      volumeMounts: [{ name: control, mountPath: /control }]
      resources: { requests: { cpu: 100m }, limits: { cpu: 500m } }
      livenessProbe:
        tcpSocket: { port: 7070 }
        periodSeconds: 4
        failureThreshold: 1000
    - name: exec
      image: e2e.invalid/pod:1
      imagePullPolicy: Never
      command: [/pod]
      volumeMounts: [{ name: control, mountPath: /control }]
      resources: { requests: { cpu: 100m }, limits: { cpu: 500m } }
      livenessProbe:
        exec: { command: [/pod, check] }
        periodSeconds: 4
        failureThreshold: 1000
