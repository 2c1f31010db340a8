{{- /* moat-serve on one node, and the pool that it uses. They are apart so that the server has no
privilege, and so that restarting it touches no sandbox. */}}
{{- define "runmoat.serverPod" -}}
nodeSelector: {runmoat-ready: "true"}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchFields: [{key: metadata.name, operator: In, values: [{{ .Values.server.node | quote }}]}]
tolerations: {{ toJson .Values.tolerations }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
automountServiceAccountToken: false
enableServiceLinks: false
{{- end }}
{{- with .Values.server }}{{- if .enabled }}
{{- $name := printf "%s-server" (include "runmoat.name" $) }}
{{- $node := required "set server.node to the name of the node that is to run the server" .node }}
{{- $image := required "set server.image to the image that deploy/server.Dockerfile made" .image }}
{{- $keys := required "set server.keysSecret to a Secret that has the key keys.json" .keysSecret }}
{{- if not (or .tlsSecret .behindProxy) }}
{{- fail "API keys would cross the network in the clear: set server.tlsSecret, or server.behindProxy if a proxy does TLS" }}
{{- end }}
{{- $home := "/var/lib/runmoat-server" }}
{{- $sandboxImage := .sandboxImage | default $image }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}-pool
  labels: {{- include "runmoat.labels" $ | nindent 4 }}
spec:
  selector:
    matchLabels:
      runmoat-pool: {{ $name }}
  template:
    metadata:
      labels:
        runmoat-pool: {{ $name }}
        {{- include "runmoat.labels" $ | nindent 8 }}
    spec:
      {{- include "runmoat.serverPod" $ | nindent 6 }}
      hostPID: true
      initContainers:
        # A node has no Docker for a pool to take an image from, so the image copies itself there.
        - name: root
          image: {{ $sandboxImage | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [sh, -ec, {{ $.Files.Get "files/copy-root.sh" | quote }}, copy-root, {{ $sandboxImage | quote }}, {{ .user | int | quote }}]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: home, mountPath: /runmoat-server}
      containers:
        - name: pool
          image: {{ include "runmoat.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command:
            - sh
            - -c
            # In a scope of its own, the pool's sessions outlive this container.
            - |
              set -- /opt/runmoat/bin/runmoat "$@"
              [ ! -d /proc/1/root/run/systemd/system ] ||
                  set -- systemd-run --quiet --collect --scope --property=TasksMax=infinity "$@"
              exec /bin/nsenter -t 1 -m -n -u -i -- /opt/runmoat/current/busybox env -i \
                  PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@"
            - pool
          args:
            - {{ printf "--profile=%s" .profile | quote }}
            - pool
            - --rootfs={{ $home }}/roots/current
            - --group={{ .user | int }}
            - --size=0
            - --sessions={{ .ready | int }}
            {{- with .preload }}
            - {{ printf "--preload=%s" (join "," .) | quote }}
            {{- end }}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
      volumes:
        - {name: home, hostPath: {path: {{ $home }}, type: DirectoryOrCreate}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  labels: {{- include "runmoat.labels" $ | nindent 4 }}
spec:
  selector:
    matchLabels:
      runmoat-server: {{ $name }}
  template:
    metadata:
      labels:
        runmoat-server: {{ $name }}
        {{- include "runmoat.labels" $ | nindent 8 }}
    spec:
      {{- include "runmoat.serverPod" $ | nindent 6 }}
      containers:
        - name: server
          image: {{ $image | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [python3, -m, runmoat.serve]
          args:
            - --runmoat=/opt/runmoat/bin/runmoat
            - {{ printf "--profile=%s" .profile | quote }}
            - --keys=/keys/keys.json
            - --state=/state
            - --listen=0.0.0.0:{{ .port | int }}
            {{- if .tlsSecret }}
            - --cert=/tls/tls.crt
            - --cert-key=/tls/tls.key
            {{- else }}
            - --behind-proxy
            {{- end }}
          ports:
            - {name: api, containerPort: {{ .port | int }}}
          securityContext: {{ merge (dict "runAsUser" (int .user) "runAsGroup" (int .user)) (include "runmoat.unprivileged" $ | fromYaml) | toJson }}
          resources: {{ toJson .resources }}
          readinessProbe:
            httpGet: {path: /health, port: api, scheme: {{ .tlsSecret | empty | ternary "HTTP" "HTTPS" }}}
            periodSeconds: 5
            timeoutSeconds: 10
          volumeMounts:
            - {name: release, mountPath: /opt/runmoat, readOnly: true}
            - {name: pools, mountPath: /run/runmoat/pools, readOnly: true}
            # The client looks the pool's root up before it names it, and needs nothing in it.
            - {name: nothing, mountPath: {{ $home }}/roots/current, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: release, hostPath: {path: /opt/runmoat, type: Directory}}
        - {name: pools, hostPath: {path: /run/runmoat/pools, type: DirectoryOrCreate}}
        - {name: nothing, emptyDir: {}}
        # The pool's pod makes it, for this user.
        - {name: state, hostPath: {path: {{ $home }}/state, type: Directory}}
        - {name: keys, secret: {secretName: {{ $keys | quote }}}}
        - {name: tmp, emptyDir: {}}
        {{- with .tlsSecret }}
        - {name: tls, secret: {secretName: {{ . | quote }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "runmoat.labels" $ | nindent 4 }}
spec:
  selector:
    runmoat-server: {{ $name }}
  ports:
    - {name: api, port: {{ .port | int }}, targetPort: api}
{{- end }}{{- end }}
