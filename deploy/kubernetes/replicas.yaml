# A StatefulSet, because a replica's name is bound to the key on its volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: meshlite
spec:
  replicas: 3
  serviceName: meshlite-pods
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: meshlite}
  template:
    metadata:
      labels: {app: meshlite}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: meshlite}
      containers:
        - name: meshlite
          image: meshlite
          args: [serve]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          envFrom:
            - secretRef: {name: meshlite}
          ports:
            - {name: http, containerPort: 7700}
            - {name: mesh, containerPort: 7701}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 6
          lifecycle:
            # The node refuses new calls once it drains, so let the Service drop it first.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/meshlite, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: meshlite}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: meshlite
spec:
  selector: {app: meshlite}
  ports:
    - {name: http, port: 7700, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: meshlite-pods
spec:
  clusterIP: None
  selector: {app: meshlite}
  ports:
    - {name: mesh, port: 7701, targetPort: mesh}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: meshlite
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: meshlite}
