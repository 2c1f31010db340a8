{{- /* Exists only during `helm uninstall`, so the right to change the DaemonSet does too. */}}
{{- $name := printf "%s-removal" (include "runmoat.name" .) }}
{{- define "runmoat.removalMetadata" -}}
name: {{ include "runmoat.name" . }}-removal
labels: {{- include "runmoat.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "runmoat.removalMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "runmoat.removalMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ include "runmoat.name" . }}-installer], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "runmoat.removalMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "runmoat.removalMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 2
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      containers:
        - name: retire
          image: {{ include "runmoat.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [retire]
          env: {{- include "runmoat.environment" . | nindent 12 }}
          securityContext: {{- include "runmoat.unprivileged" . | nindent 12 }}
