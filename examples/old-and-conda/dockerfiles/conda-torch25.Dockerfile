# Made by `gpumatrix lock`: edit the matrix file, not this. From the matrix file's folder:
#
#   docker build -f dockerfiles/conda-torch25.Dockerfile .
#
# --build-arg BASE_IMAGE=NAME builds on another image, and --build-arg INDEX_URL=URL takes the wheels from a mirror.
# --build-arg CHANNEL_ALIAS=URL takes the conda packages from URL/conda-forge.
# --build-arg INSTALL_IMAGE=NAME downloads them in another image, which needs Python 3.10 or later.
# Behind a private certificate authority, put its certificate beside the lock, as a .crt file.
ARG BASE_IMAGE=python:3.11-slim
ARG INSTALL_IMAGE=${BASE_IMAGE}

FROM ${BASE_IMAGE} AS base
USER root

# A stage of its own, so that no index address, login or certificate reaches the image.
FROM ${INSTALL_IMAGE} AS install
USER root
RUN printf '%s\n' \
    '"""Installs the conda packages of a lock.json into a folder. rattler checks each download against the locked hash."""' \
    'import asyncio' \
    'import json' \
    'import os' \
    'import sys' \
    'from pathlib import Path' \
    'from rattler import Channel, ChannelConfig, Gateway, install' \
    'async def main(lock: Path, prefix: Path) -> None:' \
    '    mirror = os.environ.get("CHANNEL_ALIAS", "").rstrip("/")' \
    '    config = ChannelConfig(f"{mirror}/") if mirror else ChannelConfig()' \
    '    gateway, records = Gateway(), []' \
    '    packages = json.loads(lock.read_bytes())["conda"]' \
    '    for package in packages:' \
    '        channel = Channel(package["channel"], config)' \
    '        (found,) = await gateway.query([channel], [package["subdir"]], [package["name"]], recursive=False)' \
    '        locked = [record for record in found if (record.sha256 or b"").hex() == package["sha256"]]' \
    '        if not locked:' \
    '            sys.exit(package["channel"] + " has no " + package["file"] + " with the locked SHA-256.")' \
    '        records.append(locked[0])' \
    '    await install(records, prefix, execute_link_scripts=False, show_progress=False)' \
    '    for package in packages:  # the address of a mirror must not reach the image' \
    '        file = prefix / "conda-meta" / "{name}-{version}-{build}.json".format(**package)' \
    '        record = {**json.loads(file.read_bytes()), "channel": package["channel"]}' \
    '        del record["url"]' \
    '        file.write_text(json.dumps(record))' \
    'if __name__ == "__main__":' \
    '    asyncio.run(main(*map(Path, sys.argv[1:])))' > /install_conda.py
RUN printf '%s\n' \
    '#!/opt/venv/bin/python -I' \
    '"""Runs a command in the activated conda environment that this Python belongs to."""' \
    'import json' \
    'import os' \
    'import shutil' \
    'import sys' \
    'from pathlib import Path' \
    'SOURCE_SCRIPTS = """' \
    'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do' \
    '    if [ -r "$script" ]; then . "$script" > /dev/null; fi' \
    done \
    'exec "$@"' \
    '"""' \
    'if __name__ == "__main__":' \
    '    variables = {"CONDA_PREFIX": sys.prefix}' \
    '    for file in sorted(Path(sys.prefix).glob("etc/conda/env_vars.d/*.json")):' \
    '        variables.update(json.loads(file.read_bytes()))' \
    '    shell = shutil.which("bash") or "/bin/sh"' \
    '    os.execve(shell, [shell, "-c", SOURCE_SCRIPTS, "activate", *sys.argv[1:]], {**variables, **os.environ})' > /activate.py
ARG CHANNEL_ALIAS
ARG INDEX_URL
COPY environments/conda-torch25/ /lock/
RUN cat /etc/ssl/certs/ca-certificates.crt /lock/*.crt > /trusted.pem 2> /dev/null; \
    [ -s /trusted.pem ] && export SSL_CERT_FILE=/trusted.pem PIP_CERT=/trusted.pem; \
    python3 -m venv /installer \
 && /installer/bin/pip install --quiet ${INDEX_URL:+--index-url "$INDEX_URL"} 'uv>=0.13' 'py-rattler==0.30.*' \
 && /installer/bin/python /install_conda.py /lock/lock.json /opt/venv \
 && install /activate.py /opt/venv/bin/activate-and-run \
 && /installer/bin/uv pip install --no-cache --python /opt/venv --no-deps --only-binary :all: \
      ${INDEX_URL:+--default-index "$INDEX_URL"} \
      --require-hashes --requirements /lock/requirements.txt

FROM base
COPY --from=install /opt/venv /opt/venv
ENV PATH="/opt/venv/bin:$PATH" \
    HOME="/tmp" \
    USER="gpumatrix" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all" \
    NVIDIA_DISABLE_REQUIRE="true" \
    CONDA_PREFIX="/opt/venv"
ARG BASE_IMAGE
LABEL org.opencontainers.image.base.name="${BASE_IMAGE}" \
      org.opencontainers.image.title="conda-torch25" \
      org.opencontainers.image.description="gpumatrix row: python 3.11, torch 2.5.1" \
      org.opencontainers.image.version="2026-12-31" \
      gpumatrix.lock-digest="sha256:3b927aab30612a9faeef290a64d01374d1dd77e9ff29008787ba519d61d2d0b4"
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["/opt/venv/bin/activate-and-run"]
CMD ["python"]
# gpumatrix checksum: 92460782fa36a171
