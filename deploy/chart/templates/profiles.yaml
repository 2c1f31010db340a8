{{- if and .Values.existingProfiles .Values.profiles }}
{{- fail "set profiles or existingProfiles, not both" }}
{{- else if not .Values.existingProfiles }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "runmoat.name" . }}-profiles
  labels: {{- include "runmoat.labels" . | nindent 4 }}
data:
  {{- range $name, $profile := .Values.profiles }}
  {{ printf "%s.json" $name | toJson }}: {{ kindIs "string" $profile | ternary $profile (toPrettyJson $profile) | toJson }}
  {{- end }}
{{- end }}
