# It is as throttled as the example, but its handler sleeps past the timeout anyway.
apiVersion: v1
kind: Pod
metadata: { name: decoy }
spec:
  nodeName: node1
  terminationGracePeriodSeconds: 1
  volumes: [{ name: control, hostPath: { path: /run/control/decoy } }]
  containers:
    - name: app
      image: e2e.invalid/pod:1
      imagePullPolicy: Never
      command: [/pod, serve, "2"]
      env: [{ name: HEALTH, value: "trouble:2000" }]
      volumeMounts: [{ name: control, mountPath: /control }]
      resources: { requests: { cpu: 100m }, limits: { cpu: 100m } }
      readinessProbe:
        httpGet: { path: /ready, port: 8080 }
        initialDelaySeconds: 3
        periodSeconds: 4
