{{- $name := printf "%s-installer" (include "runmoat.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "runmoat.labels" . | nindent 4 }}
{{- range $kind, $rule := dict
  "ClusterRole" (dict "apiGroups" (list "") "resources" (list "nodes") "verbs" (list "get" "patch"))
  "Role" (dict "apiGroups" (list "apps") "resources" (list "daemonsets") "resourceNames" (list $name) "verbs" (list "get")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  labels: {{- include "runmoat.labels" $ | nindent 4 }}
rules: [{{ toJson $rule }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  labels: {{- include "runmoat.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
# A role cannot say "one label of its own node". Without this, whoever took a node could use the
# installer's token to relabel or untaint the others.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "runmoat.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-installer
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  variables:
    - {name: before, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: after, expression: "object.metadata.?labels.orValue({})"}
  validations:
    - expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([]) == [object.metadata.name]
      message: runmoat's installer may change only its own node
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.before.all(key, key == "runmoat-ready" || key in variables.after) &&
        variables.after.all(key, key == "runmoat-ready" || variables.before[?key] == variables.after[?key])
      message: runmoat's installer may change only the label runmoat-ready
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "runmoat.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
