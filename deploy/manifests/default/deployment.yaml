# Generated from deploy/chart by `make update`.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "portico"
  namespace: "portico"
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: portico
      app.kubernetes.io/instance: "portico"
      app.kubernetes.io/component: proxy
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "portico"
  namespace: "portico"
  labels:
    app.kubernetes.io/name: portico
    app.kubernetes.io/instance: "portico"
spec:
  replicas: 2
  # A load balancer has found the new pod before the old one stops.
  minReadySeconds: 20
  strategy:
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
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: proxy
                  app.kubernetes.io/instance: portico
                  app.kubernetes.io/name: portico
              matchLabelKeys:
              - pod-template-hash
              topologyKey: topology.kubernetes.io/zone
            weight: 100
      topologySpreadConstraints:
      - labelSelector:
          matchLabels:
            app.kubernetes.io/component: proxy
            app.kubernetes.io/instance: portico
            app.kubernetes.io/name: portico
        matchLabelKeys:
        - pod-template-hash
        maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
      terminationGracePeriodSeconds: 335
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
            - "2"
            - --drain-time-s
            - "60"
            - --log-level
            - warn
            - --disable-hot-restart
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
          ports:
            - {name: stats, containerPort: 8002}
          # For readiness only. Portico configures /healthz, and would wait for a startup
          # probe of it for ever. A liveness probe would kill Envoy while it drains.
          readinessProbe:
            httpGet: {port: 8002, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          resources:
            limits:
              cpu: "2"
              memory: 1Gi
            requests:
              cpu: 250m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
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
            - -envoy-workers=2
            - -admin-address=:8003
            - -drain-timeout=300s
            - -zone=auto
            - -front-service=$(POD_NAMESPACE)/portico
            - -auto-ports=20000-29999
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
          ports:
            - {name: metrics, containerPort: 8003}
          startupProbe:
            httpGet: {port: 8003, path: /healthz}
            timeoutSeconds: 5
            periodSeconds: 1
            failureThreshold: 300
            terminationGracePeriodSeconds: 30
          livenessProbe:
            httpGet: {port: 8003, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
            terminationGracePeriodSeconds: 30
          # It has no readiness probe: Envoy serves on while Portico waits for the API.
          lifecycle:
            preStop:
              sleep: {seconds: 20}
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
      volumes:
        - {name: run, emptyDir: {}}
