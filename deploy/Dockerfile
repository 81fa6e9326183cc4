# One image for every role. Build it from the project's folder: docker build -f deploy/Dockerfile -t dpipe .
FROM python:3.12-slim

# LightGBM needs OpenMP.
RUN apt-get update && apt-get install --yes --no-install-recommends libgomp1 && rm -r /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md /src/
COPY dpipe /src/dpipe
COPY flows /src/flows
COPY storage /src/storage
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[text,gcs,azure]' \
    && useradd --create-home --uid 1000 dpipe
COPY deploy/prefect.yaml /home/dpipe/prefect.yaml

USER 1000
WORKDIR /home/dpipe
# So that a volume mounted there belongs to this user.
RUN mkdir .prefect .cache
ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_UI_STATIC_DIRECTORY=/home/dpipe/.prefect/ui \
    NUMBA_CACHE_DIR=/home/dpipe/.cache/numba \
    MALLOC_TRIM_THRESHOLD_=67108864 \
    MALLOC_MMAP_THRESHOLD_=33554432
CMD ["dpipe", "--help"]
