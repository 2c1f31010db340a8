# Refuses any pod that does not use runmoat, in each namespace that you label:
#
#   kubectl label namespace NAME runmoat=required
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: require-runmoat
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        # A pod's runtime class cannot change later.
        operations: [CREATE]
        resources: [pods]
  validations:
    - expression: has(object.spec.runtimeClassName) && object.spec.runtimeClassName == "runmoat"
      message: "pods in this namespace must set runtimeClassName: runmoat"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: require-runmoat
spec:
  policyName: require-runmoat
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels:
        runmoat: required
