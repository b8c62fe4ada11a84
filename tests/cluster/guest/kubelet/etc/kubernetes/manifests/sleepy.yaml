# In trouble, it is as throttled as busy, but its handler sleeps past the timeout anyway.
apiVersion: v1
kind: Pod
metadata: { name: sleepy, namespace: shop }
spec:
  terminationGracePeriodSeconds: 5
  volumes: [{ name: control, hostPath: { path: /run/control } }]
  containers:
    - name: worker
      image: e2e.invalid/pod:1
      imagePullPolicy: Never
      command: [/pod, serve, "8"]
      env: [{ name: HEALTH, value: "trouble:2000" }]
      volumeMounts: [{ name: control, mountPath: /control }]
      resources: { requests: { cpu: 100m }, limits: { cpu: 100m } }
      readinessProbe:
        httpGet: { path: /ready, port: 8080 }
        initialDelaySeconds: 3
        periodSeconds: 4
