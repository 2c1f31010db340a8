{{- define "runmoat.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "runmoat.labels" -}}
app.kubernetes.io/name: runmoat
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "runmoat.image" -}}
{{ required "set image.repository to the image that deploy/build-image.py made" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* What tells the installer where it is. */}}
{{- define "runmoat.environment" -}}
- {name: NAMESPACE, value: {{ .Release.Namespace | quote }}}
- {name: DAEMON_SET, value: {{ include "runmoat.name" . }}-installer}
{{- end }}

{{- define "runmoat.unprivileged" -}}
runAsUser: 65534
runAsGroup: 65534
runAsNonRoot: true
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}
