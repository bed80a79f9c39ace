# Made by `gpumatrix lock`: edit the matrix file, not this. From the matrix file's folder:
#
#   docker build -f dockerfiles/torch-cuda11.Dockerfile .
#
# --build-arg BASE_IMAGE=NAME builds on another image, and --build-arg INDEX_URL=URL takes the wheels from a mirror.
# Behind a private certificate authority, put its certificate beside the lock, as a .crt file.
ARG BASE_IMAGE=python:3.11

FROM ${BASE_IMAGE} AS base
USER root
RUN command -v python3.11 \
 || { apt-get update && apt-get install --yes --no-install-recommends python3.11-venv ca-certificates; } \
 || { echo "The base image neither has nor offers Python 3.11: name another with BASE_IMAGE." >&2; exit 1; }

# A stage of its own, so that no index address, login or certificate reaches the image.
FROM base AS install
ARG INDEX_URL
COPY environments/torch-cuda11/ /lock/
RUN cat /etc/ssl/certs/ca-certificates.crt /lock/*.crt > /trusted.pem 2> /dev/null; \
    [ -s /trusted.pem ] && export SSL_CERT_FILE=/trusted.pem PIP_CERT=/trusted.pem; \
    python3.11 -m venv /installer \
 && /installer/bin/pip install --quiet ${INDEX_URL:+--index-url "$INDEX_URL"} 'uv>=0.13' \
 && /installer/bin/uv venv --no-cache --python "$(command -v python3.11)" /opt/venv \
 && /installer/bin/uv pip install --no-cache --python /opt/venv --no-deps --only-binary :all: \
      ${INDEX_URL:+--default-index "$INDEX_URL"} \
      --require-hashes --requirements /lock/requirements.txt

FROM base
COPY --from=install /opt/venv /opt/venv
ENV PATH="/opt/venv/bin:$PATH" \
    HOME="/tmp" \
    USER="gpumatrix" \
    VIRTUAL_ENV="/opt/venv" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all" \
    NVIDIA_DISABLE_REQUIRE="true"
ARG BASE_IMAGE
LABEL org.opencontainers.image.base.name="${BASE_IMAGE}" \
      org.opencontainers.image.title="torch-cuda11" \
      org.opencontainers.image.description="gpumatrix row: python 3.11, torch 2.0.1" \
      org.opencontainers.image.version="2026-12-25" \
      gpumatrix.lock-digest="sha256:a813aa83a0fd735ab4dc4cdc23e7f4606eec711d5ececef48045caf75240d2c9"
USER 10001:10001
WORKDIR /tmp
CMD ["python"]
# gpumatrix checksum: 1e4d4eeac075a780
