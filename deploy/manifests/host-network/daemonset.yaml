# Generated from deploy/chart by `make update`.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "portico"
  namespace: "portico"
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
spec:
  minReadySeconds: 10
  updateStrategy:
    # The new pod starts beside the old one, which then hands it the node's ports.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: portico
      app.kubernetes.io/instance: "portico"
      app.kubernetes.io/component: proxy
  template:
    metadata:
      labels:
        app.kubernetes.io/component: proxy
        app.kubernetes.io/instance: portico
        app.kubernetes.io/name: portico
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: run
    spec:
      serviceAccountName: "portico"
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      hostNetwork: true
      # The cluster's DNS may be behind this very pod.
      dnsPolicy: Default
      terminationGracePeriodSeconds: 315
      initContainers:
        - name: bootstrap
          image: portico:v0.2.0
          imagePullPolicy: IfNotPresent
          args:
            - bootstrap
            - -o=/run/portico/envoy.yaml
            - -stats=lean
            - -max-connections=100000
            - -max-heap=768Mi
            - -xds-address=unix:/run/portico/xds.sock
            - -envoy-admin-socket=/run/portico/envoy.sock
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: run, mountPath: /run/portico}
        - name: envoy
          image: envoyproxy/envoy:distroless-v1.40.0
          imagePullPolicy: IfNotPresent
          # A native sidecar is stopped only after the container that drains it.
          restartPolicy: Always
          command: [/usr/local/bin/envoy]
          args:
            - --config-path
            - /run/portico/envoy.yaml
            - --service-node
            - $(POD_NAME)
            - --concurrency
            - "1"
            - --drain-time-s
            - "60"
            - --log-level
            - warn
            - --disable-hot-restart
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
          resources:
            limits:
              cpu: "2"
              memory: 1Gi
            requests:
              cpu: 250m
              memory: 256Mi
          # The node's sysctls are not a pod's to set, and Kubernetes passes a capability
          # on to root alone. This root has no other.
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          volumeMounts:
            - {name: run, mountPath: /run/portico}
      containers:
        - name: portico
          image: portico:v0.2.0
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - -name=portico
            - -envoy-stats-port=8002
            - -envoy-memory=1Gi
            - -envoy-workers=1
            - -node-name=$(NODE_NAME)
            - "-bind-address=$(HOST_IPS)"
            - -envoy-stats-address=127.0.0.1
            - -admin-address=127.0.0.1:8003
            - -listen-address=unix:/run/portico/xds.sock
            - -envoy-admin-socket=/run/portico/envoy.sock
            - -handover-socket=/run/portico/probes.sock
            - -drain-timeout=300s
            - -zone=auto
            - -auto-ports=20000-29999
            - -load-balancer-class=portico/envoy
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.hostIP}}}
            - {name: HOST_IPS, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.hostIPs}}}
          startupProbe:
            exec: {command: [portico, probe, "-admin-address=unix:/run/portico/probes.sock", /healthz]}
            timeoutSeconds: 30
            periodSeconds: 1
            failureThreshold: 300
            terminationGracePeriodSeconds: 10
          livenessProbe:
            exec: {command: [portico, probe, "-admin-address=unix:/run/portico/probes.sock", /healthz]}
            timeoutSeconds: 30
            failureThreshold: 6
            terminationGracePeriodSeconds: 10
          # Whether Envoy serves, or is ready to take the old pod's ports.
          readinessProbe:
            exec: {command: [portico, probe, "-admin-address=unix:/run/portico/probes.sock", /readyz]}
            timeoutSeconds: 30
            periodSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: run, mountPath: /run/portico}
      volumes:
        - {name: run, emptyDir: {}}
