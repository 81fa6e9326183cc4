# Prefect and Dask on one machine. DPIPE_DATA is a folder that user 1000 may write, with `inbox` in it.
name: dpipe

x-service: &service
  image: dpipe
  pull_policy: never
  restart: unless-stopped
  init: true
  environment: &environment
    PREFECT_API_URL: http://prefect-server:4200/api
    DPIPE_STORE: ${DPIPE_STORE:-/data/store}
    DPIPE_INBOX: /data/inbox
    DPIPE_SCHEDULER: tcp://dask-scheduler:8786
    # Passed on if they are set, for a store in a bucket.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_REGION:
    AWS_ENDPOINT_URL:
    AZURE_STORAGE_CONNECTION_STRING:
    # The path of a file below /data.
    GOOGLE_APPLICATION_CREDENTIALS:
  volumes:
    - ${DPIPE_DATA:?name the folder for the store and the inbox}:/data
    - cache:/home/dpipe/.cache

services:
  prefect-server:
    <<: *service
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: python -m dpipe_app.server --host 0.0.0.0 --allow-host prefect-server
    environment:
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
    volumes: ["prefect:/home/dpipe/.prefect"]
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 10s
      start_period: 3m

  prefect-worker:
    <<: *service
    command: prefect --no-prompt worker start --pool dpipe --type process
    depends_on:
      prefect-server: { condition: service_healthy }

  # It fails, and so starts again, until the worker has made the pool.
  deployments:
    <<: *service
    command: prefect --no-prompt deploy --all
    restart: on-failure
    depends_on: [prefect-worker]

  dask-scheduler:
    <<: *service
    command: dask scheduler --no-dashboard
    # Whoever reaches this port can run code on the workers.
    ports: ["127.0.0.1:8786:8786"]

  dask-worker:
    <<: *service
    command: dask worker tcp://dask-scheduler:8786 --nthreads 1 --memory-limit 2GB --no-dashboard
    scale: 2
    depends_on: [dask-scheduler]

  # Only with `--profile api`, and a token in DPIPE_API_TOKEN. It starts again until the store has a version.
  api:
    <<: *service
    profiles: [api]
    command: dpipe api ${DPIPE_STORE:-/data/store} --host 0.0.0.0
    environment:
      <<: *environment
      DPIPE_API_TOKEN:
    ports: ["127.0.0.1:8000:8000"]

volumes:
  prefect:
  cache:
