# A pod of stages/charts.sh.
apiVersion: v1
kind: Pod
metadata: { name: slow-start }
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  containers:
    - name: app
      image: e2e.invalid/pod:1
      imagePullPolicy: Never
      command: [/pod, serve]
      # At its limit that takes 30 s, and liveness allows 14.
      env: [{ name: STARTUP, value: "cpu:3000" }]
      resources: { requests: { cpu: 50m }, limits: { cpu: 100m, memory: 48Mi } }
      livenessProbe: { httpGet: { path: /healthz, port: 8080 }, initialDelaySeconds: 6, periodSeconds: 4 }
