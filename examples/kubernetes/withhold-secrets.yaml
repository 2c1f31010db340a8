# Lets a runmoat pod with `secretKeyRef` run without that Secret, where require-runmoat.yaml alone would
# refuse it. It puts a mark in the Secret's place, and runmoat withholds a variable that has the mark,
# with a notice. Apply both files: the other still refuses `envFrom.secretRef` and ephemeral containers.
#
# Kubernetes 1.34 needs these flags on kube-apiserver:
#
#   --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: runmoat-withhold-secrets
spec:
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: uses-runmoat
      expression: object.spec.?runtimeClassName.orValue("").matches("^runmoat(-.+)?$")
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.containers.transformList(i, c,
            c.?env.orValue([]).exists(e, e.?valueFrom.?secretKeyRef.hasValue()),
            JSONPatch{
              op: "replace",
              path: "/spec/containers/" + string(i) + "/env",
              value: c.env.map(e, e.?valueFrom.?secretKeyRef.hasValue()
                ? dyn({"name": string(e.name), "value": "runmoat-withheld-this-secret"}) : dyn(e))
            })
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?initContainers.orValue([]).transformList(i, c,
            c.?env.orValue([]).exists(e, e.?valueFrom.?secretKeyRef.hasValue()),
            JSONPatch{
              op: "replace",
              path: "/spec/initContainers/" + string(i) + "/env",
              value: c.env.map(e, e.?valueFrom.?secretKeyRef.hasValue()
                ? dyn({"name": string(e.name), "value": "runmoat-withheld-this-secret"}) : dyn(e))
            })
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: runmoat-withhold-secrets
spec:
  policyName: runmoat-withhold-secrets
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: runmoat-secret-variables, operator: NotIn, values: [allowed]}
