apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "throttletrace.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "throttletrace.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "throttletrace.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "throttletrace.name" . }}
      automountServiceAccountToken: {{ .Values.askApiServer }}
      enableServiceLinks: false
      hostPID: true
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector:
        {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml .Values.tolerations | nindent 8 }}
      containers:
        - name: recorder
          image: {{ .Values.image | quote }}
          command: [throttletrace]
          args:
            - record
            - --dir=/incidents
            - --max-size={{ .Values.maxSize }}
            - --max-age={{ .Values.maxAge }}
            - --listen=[$(POD_IP)]:{{ .Values.port }}
            - --plugin-port={{ .Values.pluginPort }}
            {{- if and .Values.events .Values.askApiServer }}
            - --events
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          ports:
            - { name: metrics, containerPort: {{ .Values.port }} }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 4
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if .Values.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, NET_ADMIN]
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
            seLinuxOptions: { type: spc_t }
            {{- end }}
          volumeMounts:
            - { name: incidents, mountPath: /incidents }
            - { name: cgroups, mountPath: /host/sys/fs/cgroup, readOnly: true, recursiveReadOnly: IfPossible }
            - { name: logs, mountPath: /host/var/log, readOnly: true, recursiveReadOnly: IfPossible }
      volumes:
        - { name: incidents, hostPath: { path: {{ .Values.dir | quote }}, type: DirectoryOrCreate } }
        - { name: cgroups, hostPath: { path: /sys/fs/cgroup, type: Directory } }
        - { name: logs, hostPath: { path: /var/log, type: Directory } }
