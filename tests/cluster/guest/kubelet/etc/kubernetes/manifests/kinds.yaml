# One container for each kind of probe but HTTP. They time out in their trouble, and never restart.
apiVersion: v1
kind: Pod
metadata: { name: kinds, namespace: shop }
spec:
  volumes: [{ name: control, hostPath: { path: /run/control/kinds } }]
  containers:
    - name: https
      image: e2e.invalid/go-server:1
      imagePullPolicy: Never
      command: [/go-server]
      # It ends when its input does.
      stdin: true
      env: [{ name: HEALTH, value: "trouble:2000" }, { name: PORT, value: "8443" }, { name: PEM, value: "/control/server.pem" }]
      volumeMounts: [{ name: control, mountPath: /control }]
      resources: { requests: { cpu: 100m }, limits: { cpu: 500m } }
      livenessProbe:
        httpGet: { path: /healthz, port: 8443, scheme: HTTPS }
        periodSeconds: 4
        failureThreshold: 1000
    - name: grpc
      image: e2e.invalid/go-server:1
      imagePullPolicy: Never
      command: [/go-server]
      stdin: true
      env: [{ name: HEALTH, value: "trouble:2000" }, { name: PORT, value: "9090" }]
      volumeMounts: [{ name: control, mountPath: /control }]
      resources: { requests: { cpu: 100m }, limits: { cpu: 500m } }
      livenessProbe:
        grpc: { port: 9090 }
        periodSeconds: 4
        failureThreshold: 1000
    - name: tcp
      image: e2e.invalid/pod:1
      imagePullPolicy: Never
      command: [/pod, accept]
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
