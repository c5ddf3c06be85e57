# From the repository's root: docker build -f deploy/Dockerfile -t recsys-stream .
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv --without-pip /opt/recsys-stream \
    && pip --python /opt/recsys-stream/bin/python install --no-cache-dir /source

FROM python:3.13-slim
COPY --from=build /opt/recsys-stream /opt/recsys-stream
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin recsys \
    && install -d -o recsys -g recsys /var/cache/recsys-stream /var/lib/recsys-stream
# Kernels are compiled for the CPU that they run on, so they cannot be part of the image.
ENV PATH=/opt/recsys-stream/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/recsys-stream \
    RECSYS_HTTP=0.0.0.0:8750
USER 10001:10001
WORKDIR /var/lib/recsys-stream
EXPOSE 8750
HEALTHCHECK --start-period=60s --timeout=10s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8750/healthz')"]
ENTRYPOINT ["recsys-stream"]
CMD ["run"]
