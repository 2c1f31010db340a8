# docs/kubernetes.md explains all of these.

image:
  # What deploy/build-image.py made and you pushed. There is no public one.
  repository: ""
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# The nodes to install on. One that stops matching has runmoat removed.
nodeSelector:
  runmoat-install: "true"
# For the installer, and for every pod of the classes.
tolerations: []

# Each profile by its name, as YAML or as a string of JSON. `default` is that of the class `runmoat`.
#   profiles:
#     build: {version: 1, network: {allow: ["pypi.org:443"]}}
profiles: {}
# Or a ConfigMap of your own in the release's namespace, with keys of the form NAME.json.
existingProfiles: ""

# A RuntimeClass for each of these profiles: `runmoat` for default, otherwise `runmoat-NAME`.
# Adding one restarts containerd on each node. Changing a profile never does.
classes: [default]
# Room for gVisor's kernel and runmoat's own processes, on top of what the containers ask for.
overhead:
  cpu: 50m
  memory: 64Mi

containerd:
  # Its configuration, if that is neither /etc/containerd/config.toml nor k3s's or RKE2's usual one.
  config: ""
  # A shell command for the node. By default systemd restarts k3s, RKE2 or containerd.
  restartCommand: ""

admission:
  enabled: true
  # The policies outlive the release, or removing it would let runc into `runmoat=required`.
  keep: true

metrics:
  enabled: true
  port: 9477
  # Needs the Prometheus operator.
  podMonitor:
    enabled: false
    labels: {}

# moat-serve, and a pool for it, on one of the nodes. docs/server.md explains these.
server:
  enabled: false
  node: ""
  # What deploy/server.Dockerfile made and you pushed, with its tag.
  image: ""
  # The sandboxes' root, if that is not the same image. It needs python3, bash and cp.
  sandboxImage: ""
  # A Secret with the key keys.json, from `moat-serve --keys keys.json --add-key NAME`.
  keysSecret: ""
  # One of these two: a Secret of the type kubernetes.io/tls, or a proxy that does TLS.
  tlsSecret: ""
  behindProxy: false
  port: 8700
  profile: server
  preload: [numpy, pandas, matplotlib.pyplot]
  # Sandboxes kept ready.
  ready: 4
  # The uid and gid that own the sandboxes. Nothing else on the node may use them.
  user: 61990
  resources:
    requests: {cpu: 100m, memory: 256Mi}

installer:
  maxUnavailable: 10%
  priorityClassName: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
