# Traces the training jobs on every node. docs/cluster.md says what to adapt.
apiVersion: v1
kind: Namespace
metadata:
  name: memphase
  labels:
    # No stricter level allows hostPID, hostPath or these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: memphase
  namespace: memphase
  labels:
    app.kubernetes.io/name: memphase
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: memphase
  template:
    metadata:
      labels:
        app.kubernetes.io/name: memphase
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      hostPID: true
      # memphase never talks to the API server.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Needed for NVML, unless NVIDIA's runtime is the node's default.
      # runtimeClassName: nvidia
      nodeSelector:
        kubernetes.io/os: linux
        # That of the machine which built the image.
        kubernetes.io/arch: amd64
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      # Spared by eviction and the OOM killer, for the job that runs out of memory
      # is the one whose recording matters.
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 60
      containers:
        - name: memphase
          # Build it from deploy/Dockerfile, and put its name in your registry here.
          image: memphase
          args:
            - node
            - --output=/var/lib/memphase
            - --node-name=$(NODE_NAME)
            # Every address of the pod, whether the cluster has IPv4, IPv6 or both.
            - --metrics-listen=[::]:9464
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          envFrom:
            # For OTEL_* variables, whose headers may hold a token.
            - secretRef:
                name: memphase
                optional: true
          ports:
            - name: metrics
              containerPort: 9464
          readinessProbe:
            tcpSocket:
              port: metrics
          resources:
            # With no limit on CPU: a throttled tracer loses events.
            requests:
              cpu: 200m
              memory: 512Mi
            limits:
              memory: 2Gi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Some kernels need SYS_ADMIN as well, and memphase then says so.
              add: [BPF, PERFMON, SYS_PTRACE, CHECKPOINT_RESTORE, DAC_READ_SEARCH]
            # A recent one allows bpf and perf_event_open to those with the capabilities.
            seccompProfile:
              type: RuntimeDefault
            # The default profile and label keep it from reading processes outside containers.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: recordings
              mountPath: /var/lib/memphase
            # A container's own mount shows only its own cgroup.
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: recordings
          hostPath:
            path: /var/lib/memphase
            type: DirectoryOrCreate
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
        - name: tmp
          emptyDir: {}
