# A Dask cluster, an hourly re-fit of a store in a bucket, and the HTTP service. Push the image, and name it in
# the four places below. The secret `dpipe` holds DPIPE_STORE and the bucket's variables, and the secret
# `dpipe-api` holds DPIPE_API_TOKEN.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dpipe-scheduler
spec:
  selector:
    matchLabels: { app: dpipe, role: scheduler }
  template:
    metadata:
      labels: { app: dpipe, role: scheduler }
    spec:
      containers:
        - name: scheduler
          image: localhost/dpipe:0.1.0
          args: [dask, scheduler, --no-dashboard]
          ports: [{ containerPort: 8786 }]
          resources:
            requests: { cpu: 500m, memory: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: dpipe-scheduler
spec:
  selector: { app: dpipe, role: scheduler }
  ports: [{ port: 8786 }]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dpipe-workers
spec:
  replicas: 4
  selector:
    matchLabels: { app: dpipe, role: worker }
  template:
    metadata:
      labels: { app: dpipe, role: worker }
    spec:
      containers:
        - name: worker
          image: localhost/dpipe:0.1.0
          args: [dask, worker, "tcp://dpipe-scheduler:8786", --nthreads, "1", --memory-limit, 4GB, --no-dashboard]
          env:
            - { name: DASK_TEMPORARY_DIRECTORY, value: /scratch }
            - { name: DPIPE_CACHE, value: /scratch/cache }
            # A worker ends with its scheduler. This spares it from compiling again when it restarts.
            - { name: NUMBA_CACHE_DIR, value: /scratch/numba }
          envFrom: [{ secretRef: { name: dpipe } }]
          resources:
            requests: { cpu: "1", memory: 4Gi }
            # Compiling pynndescent takes a gigabyte beside the worker, once.
            limits: { memory: 5Gi }
          volumeMounts: [{ name: scratch, mountPath: /scratch }]
      volumes: [{ name: scratch, emptyDir: {} }]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: dpipe-refit
spec:
  schedule: "0 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A second try would find nothing new, and so hide a rejection.
      backoffLimit: 0
      # No later re-fit starts while this one runs. One that is cut short resumes at its last finished stage.
      activeDeadlineSeconds: 43200
      template:
        metadata:
          labels: { app: dpipe, role: driver }
        spec:
          restartPolicy: Never
          containers:
            - name: refit
              image: localhost/dpipe:0.1.0
              args: [dpipe, refit, $(DPIPE_STORE), --scheduler, "tcp://dpipe-scheduler:8786", --no-prefect]
              envFrom: [{ secretRef: { name: dpipe } }]
              resources:
                requests: { cpu: 500m, memory: 1Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dpipe-api
spec:
  replicas: 1
  selector:
    matchLabels: { app: dpipe-api }
  template:
    metadata:
      # Not `app: dpipe`, so that other pods can reach it, and it cannot reach Dask.
      labels: { app: dpipe-api }
    spec:
      containers:
        - name: api
          image: localhost/dpipe:0.1.0
          args: [dpipe, api, $(DPIPE_STORE), --host, 0.0.0.0]
          envFrom: [{ secretRef: { name: dpipe } }, { secretRef: { name: dpipe-api } }]
          ports: [{ containerPort: 8000 }]
          readinessProbe:
            httpGet: { path: /health, port: 8000 }
          resources:
            requests: { cpu: "1", memory: 2Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: dpipe-api
spec:
  selector: { app: dpipe-api }
  ports: [{ port: 8000 }]
---
# Whoever reaches a Dask port can run code there, so only these pods may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dpipe
spec:
  podSelector:
    matchLabels: { app: dpipe }
  policyTypes: [Ingress]
  ingress:
    - from: [{ podSelector: { matchLabels: { app: dpipe } } }]
