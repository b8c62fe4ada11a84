# A pod of stages/endings.sh, which fills in the words in capitals.
apiVersion: v1
kind: Pod
metadata: { name: NAME }
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 10
  volumes:
    - { name: control, hostPath: { path: /run/control/NAME, type: DirectoryOrCreate } }
    # kubelet evicts a pod that overfills this.
    - { name: scratch, emptyDir: { sizeLimit: 1Mi } }
  containers:
    - name: app
      image: e2e.invalid/pod:1
      imagePullPolicy: Never
      command: [/pod, COMMAND]
      env: [{ name: HEALTH, value: "trouble:2000" }]
      volumeMounts: [{ name: control, mountPath: /control }, { name: scratch, mountPath: /scratch }]
      resources: { requests: { cpu: 10m }, limits: { memory: 48Mi } }
      FIELD
