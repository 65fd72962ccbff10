# From the repository's root:  docker build -f docker/Dockerfile -t streamsel .
FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY streamsel streamsel
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir '.[encryption,registry]'

FROM python:3.14-slim
# Kernels for a generic CPU stay valid on whatever machine pulls the image.
ENV PATH=/opt/venv/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/streamsel \
    NUMBA_CPU_NAME=generic \
    STREAMSEL_STATE_DIR=/state \
    STREAMSEL_HTTP=0.0.0.0:8080
RUN useradd --uid 10001 streamsel && install -d -o streamsel /state /var/cache/streamsel
COPY --from=build /opt/venv /opt/venv
WORKDIR /app
COPY consumers consumers
COPY docker/compile_kernels.py docker/healthcheck.py docker/
USER 10001
RUN python docker/compile_kernels.py
VOLUME /state
EXPOSE 8080
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["python", "docker/healthcheck.py"]
CMD ["streamsel", "consume"]
