apiVersion: v2
name: runmoat
description: Installs runmoat, an OCI runtime for untrusted code, on labelled nodes
type: application
version: 0.2.0
appVersion: 0.2.0
# For ValidatingAdmissionPolicy, and tokens that name their node.
kubeVersion: ">=1.30.0-0"
