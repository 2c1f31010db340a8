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

installer:
  maxUnavailable: 10%
  priorityClassName: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
