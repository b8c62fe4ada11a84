# In trouble, its handler shares the quota with eight busy threads. With no limit it would pass.
apiVersion: v1
kind: Pod
metadata: { name: busy, namespace: shop }
spec:
  terminationGracePeriodSeconds: 5
  volumes: [{ name: control, hostPath: { path: /run/control } }]
  containers:
    - name: api
      image: e2e.invalid/pod:1
      imagePullPolicy: Never
      command: [/pod, serve, "8"]
      env: [{ name: HEALTH, value: "cpu:30" }]
      volumeMounts: [{ name: control, mountPath: /control }]
      resources: { requests: { cpu: 100m }, limits: { cpu: 100m } }
      livenessProbe:
        httpGet: { path: /healthz, port: 8080 }
        initialDelaySeconds: 3
        periodSeconds: 4
