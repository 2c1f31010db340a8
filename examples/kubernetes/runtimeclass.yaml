# A pod opts in with `runtimeClassName: runmoat`. The handler is the name in containerd's config.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: runmoat
handler: runmoat
# Room for gVisor's kernel and runmoat's own processes, on top of what the containers ask for.
overhead:
  podFixed:
    cpu: 50m
    memory: 64Mi
