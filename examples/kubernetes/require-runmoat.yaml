# Two policies.
#
# The first refuses any pod that does not use runmoat, in each namespace that you label:
#
#   kubectl label namespace NAME runmoat=required
#
# It trusts a RuntimeClass's name, so give `runmoat` and `runmoat-NAME` to no other handler.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: require-runmoat
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A pod's runtime class cannot change later, but a pod may be older than the label.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  validations:
    - expression: object.spec.?runtimeClassName.orValue("").matches("^runmoat(-.+)?$")
      message: "pods in this namespace must set runtimeClassName: runmoat, or runmoat-PROFILE"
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
---
# The second refuses a runmoat pod that takes variables from a Secret. kubelet hands the runtime only
# names and values, so under an innocent name one would pass. It holds in every namespace, but for
# those that you exempt:
#
#   kubectl label namespace NAME runmoat-secret-variables=allowed
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: runmoat-secret-variables
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  matchConditions:
    - name: uses-runmoat
      expression: object.spec.?runtimeClassName.orValue("").matches("^runmoat(-.+)?$")
  variables:
    - name: offenders
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([]) +
         object.spec.?ephemeralContainers.orValue([])).filter(c,
          c.?env.orValue([]).exists(e, e.?valueFrom.?secretKeyRef.hasValue()) ||
          c.?envFrom.orValue([]).exists(source, has(source.secretRef)))
  validations:
    - expression: size(variables.offenders) == 0
      messageExpression: >-
        "container " + variables.offenders[0].name + " takes variables from a Secret, which would put it " +
        "inside the sandbox: remove secretKeyRef and envFrom.secretRef, and use a ConfigMap for settings " +
        "or a runmoat broker for a key (an operator can label the namespace runmoat-secret-variables=allowed)"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: runmoat-secret-variables
spec:
  policyName: runmoat-secret-variables
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: runmoat-secret-variables, operator: NotIn, values: [allowed]}
