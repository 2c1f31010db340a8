{{- if .Values.admission.enabled }}
{{- range .Files.Get "files/require-runmoat.yaml" | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "labels" (include "runmoat.labels" $ | fromYaml) }}
{{- if $.Values.admission.keep }}
{{- $_ := set $object.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
