{{- range .Values.classes }}
{{- $name := eq . "default" | ternary "runmoat" (printf "runmoat-%s" .) }}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ $name }}
  labels: {{- include "runmoat.labels" $ | nindent 4 }}
handler: {{ $name }}
overhead:
  podFixed: {{ toJson $.Values.overhead }}
scheduling:
  nodeSelector:
    runmoat-ready: "true"
  tolerations: {{ toJson $.Values.tolerations }}
{{- end }}
