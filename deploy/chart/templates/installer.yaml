{{- $name := printf "%s-installer" (include "runmoat.name" .) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  labels: {{- include "runmoat.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      runmoat-installer: {{ $name }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.installer.maxUnavailable }}
  template:
    metadata:
      labels:
        runmoat-installer: {{ $name }}
        {{- include "runmoat.labels" . | nindent 8 }}
      annotations:
        # So that `helm upgrade --wait` fails if the nodes refuse the profiles.
        checksum/profiles: {{ toJson .Values.profiles | sha256sum | quote }}
        {{- if .Values.metrics.enabled }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.metrics.port | quote }}
        prometheus.io/path: /metrics.txt
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      priorityClassName: {{ .Values.installer.priorityClassName | quote }}
      # It enters the namespaces of the node's first process.
      hostPID: true
      terminationGracePeriodSeconds: 120
      containers:
        - name: installer
          image: {{ include "runmoat.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ prepend .Values.classes "run" | toJson }}
          env:
            {{- include "runmoat.environment" . | nindent 12 }}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: CONTAINERD_CONFIG, value: {{ .Values.containerd.config | quote }}}
            - {name: RESTART_COMMAND, value: {{ .Values.containerd.restartCommand | quote }}}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources: {{ toJson .Values.installer.resources }}
          readinessProbe:
            exec: {command: [test, -e, /state/ready]}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 2
          volumeMounts:
            - {name: host, mountPath: /host}
            - {name: profiles, mountPath: /profiles}
            - {name: state, mountPath: /state}
            - {name: metrics, mountPath: /metrics}
        {{- if .Values.metrics.enabled }}
        # Apart, so that what faces the network has no privilege and no token.
        - name: metrics
          image: {{ include "runmoat.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [httpd, -f, -h, /metrics, -p, {{ .Values.metrics.port | quote }}]
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          # It shares the node's processes, where 65534 could signal what runs the sandboxes.
          securityContext: {{ merge (dict "runAsUser" 61989 "runAsGroup" 61989) (include "runmoat.unprivileged" . | fromYaml) | toJson }}
          resources:
            requests: {cpu: 1m, memory: 8Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: metrics, mountPath: /metrics, readOnly: true}
            - {name: nothing, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        {{- end }}
      volumes:
        - {name: host, hostPath: {path: /opt/runmoat, type: DirectoryOrCreate}}
        - name: profiles
          configMap: {name: {{ .Values.existingProfiles | default (printf "%s-profiles" (include "runmoat.name" .)) | quote }}}
        - {name: state, emptyDir: {}}
        - {name: metrics, emptyDir: {}}
        - {name: nothing, emptyDir: {}}
{{- if and .Values.metrics.enabled .Values.metrics.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{ merge (include "runmoat.labels" . | fromYaml) .Values.metrics.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels:
      runmoat-installer: {{ $name }}
  podMetricsEndpoints:
    - port: metrics
      path: /metrics.txt
      # `namespace` is the sandbox's, and not the installer's.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
