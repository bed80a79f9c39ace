# Made by `gpumatrix lock`: edit the matrix file, not this. From the matrix file's folder:
#
#   docker build -f dockerfiles/five-extensions.Dockerfile .
#
# --build-arg BASE_IMAGE=NAME builds on another image, and --build-arg INDEX_URL=URL takes the wheels from a mirror.
# --build-arg CHANNEL_ALIAS=URL takes the conda packages from URL/conda-forge.
# --build-arg INSTALL_IMAGE=NAME downloads them in another image, which needs Python 3.10 or later.
# It builds chamferdist, diso, spatial-correlation-sampler, torch-discounted-cumsum, torchsort from source. --build-arg MAX_JOBS=N runs N compilers at once.
# --build-arg TORCH_CUDA_ARCH_LIST=LIST chooses the GPUs that it builds for.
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
COPY environments/five-extensions/ /lock/
RUN grep -v -E '^(chamferdist|diso|spatial-correlation-sampler|torch-discounted-cumsum|torchsort)==' /lock/requirements.txt > /wheels.txt
RUN cat /etc/ssl/certs/ca-certificates.crt /lock/*.crt > /trusted.pem 2> /dev/null; \
    [ -s /trusted.pem ] && export SSL_CERT_FILE=/trusted.pem PIP_CERT=/trusted.pem; \
    python3 -m venv /installer \
 && /installer/bin/pip install --quiet ${INDEX_URL:+--index-url "$INDEX_URL"} 'uv>=0.13' 'py-rattler==0.30.*' \
 && /installer/bin/python /install_conda.py /lock/lock.json /opt/venv \
 && install /activate.py /opt/venv/bin/activate-and-run \
 && /installer/bin/uv pip install --no-cache --python /opt/venv --no-deps \
      ${INDEX_URL:+--default-index "$INDEX_URL"} \
      --require-hashes --requirements /wheels.txt

FROM base AS build
COPY --from=install /opt/venv /opt/venv
COPY --from=install /installer/bin/uv /trusted.pem /lock/requirements.txt /build/
RUN printf '%s\n' \
    '"""Runs a command with CUDA_HOME at a new folder that is laid out as /usr/local/cuda is. Needs Python 3.7 or newer.' \
    'Many build scripts expect that layout, which conda'"'"'s toolkit lacks. NVIDIA'"'"'s wheels lack the names that -lcublas needs.' \
    '"""' \
    'import os' \
    'import sys' \
    'import sysconfig' \
    'from pathlib import Path' \
    'def link_toolkit(prefix: Path, target: Path, home: Path) -> None:' \
    '    wheels = Path(sysconfig.get_path("platlib"), "nvidia")' \
    '    headers = [*target.glob("include/*"), *sorted(wheels.glob("*/include/*"))]' \
    '    libraries = [*target.glob("lib/*"), *sorted(wheels.glob("*/lib/lib*.so*"))]' \
    '    links = [("bin", prefix / "bin"), ("nvvm", prefix / "nvvm"), ("lib", home / "lib64")]' \
    '    links += [("include/" + file.name, file) for file in headers]' \
    '    links += [("lib64/" + file.name, file) for file in libraries]' \
    '    links += [("lib64/" + file.name.partition(".so.")[0] + ".so", file) for file in libraries if ".so." in file.name]' \
    '    for name, original in links:' \
    '        (home / name).parent.mkdir(parents=True, exist_ok=True)' \
    '        if not (home / name).is_symlink():  # the toolkit comes before the wheels' \
    '            (home / name).symlink_to(original)' \
    'def main(home: str, *command: str) -> None:' \
    '    prefix = Path(sys.prefix)' \
    '    target = next(prefix.glob("targets/*-linux"), None)' \
    '    if target and Path(os.environ.get("CUDA_HOME", "")).resolve() == prefix.resolve():  # the row may name another' \
    '        link_toolkit(prefix, target, Path(home))' \
    '        libraries = os.pathsep.join(filter(None, [os.environ.get("LIBRARY_PATH"), home + "/lib64"]))' \
    '        os.environ.update(CUDA_HOME=home, CUDA_PATH=home, LIBRARY_PATH=libraries)' \
    '    os.execvp(command[0], command)' \
    'if __name__ == "__main__":' \
    '    main(*sys.argv[1:])' > /build/cuda_home.py
ENV PATH="/opt/venv/bin:$PATH" \
    HOME="/tmp" \
    USER="gpumatrix" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all" \
    NVIDIA_DISABLE_REQUIRE="true" \
    CONDA_PREFIX="/opt/venv" \
    CC="/opt/venv/bin/gcc" \
    CXX="/opt/venv/bin/g++" \
    CUDA_HOME="/opt/venv" \
    CPATH="/opt/venv/targets/x86_64-linux/include:/opt/venv/lib/python3.11/site-packages/nvidia/cublas/include:/opt/venv/lib/python3.11/site-packages/nvidia/cuda_nvrtc/include:/opt/venv/lib/python3.11/site-packages/nvidia/cudnn/include:/opt/venv/lib/python3.11/site-packages/nvidia/cufft/include:/opt/venv/lib/python3.11/site-packages/nvidia/curand/include:/opt/venv/lib/python3.11/site-packages/nvidia/cusolver/include:/opt/venv/lib/python3.11/site-packages/nvidia/cusparse/include:/opt/venv/lib/python3.11/site-packages/nvidia/nccl/include:/opt/venv/lib/python3.11/site-packages/nvidia/nvtx/include" \
    LIBRARY_PATH="/opt/venv/targets/x86_64-linux/lib:/opt/venv/targets/x86_64-linux/lib/stubs"
ARG INDEX_URL
ARG MAX_JOBS="2"
ARG TORCH_CUDA_ARCH_LIST="8.0+PTX"
RUN [ -s /build/trusted.pem ] && export SSL_CERT_FILE=/build/trusted.pem; \
    export UV_NO_CACHE=1 UV_PYTHON=/opt/venv ${INDEX_URL:+"UV_DEFAULT_INDEX=$INDEX_URL"} \
 && printf '%s\n' \
    'pip==26.3.1 --hash=sha256:5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb' \
    'setuptools==80.10.2 --hash=sha256:95b30ddfb717250edb492926c92b5221f7ef3fbcc2b07579bcd4a27da21d0173' \
    'wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab' \
  | /build/uv pip install --no-deps --require-hashes --target /build/for-chamferdist --requirements - \
 && grep '^chamferdist==' /build/requirements.txt \
  | PATH="/build/for-chamferdist/bin:$PATH" PYTHONPATH=/build/for-chamferdist FORCE_CUDA=1 CUDAARCHS="$(echo "$TORCH_CUDA_ARCH_LIST" | grep -oE '[0-9]+[.][0-9]' | tr -d . | paste -sd ';')" \
    python /build/cuda_home.py /build/cuda \
    /build/uv pip install --no-deps --require-hashes --no-build-isolation --no-binary :all: --requirements -
RUN [ -s /build/trusted.pem ] && export SSL_CERT_FILE=/build/trusted.pem; \
    export UV_NO_CACHE=1 UV_PYTHON=/opt/venv ${INDEX_URL:+"UV_DEFAULT_INDEX=$INDEX_URL"} \
 && printf '%s\n' \
    'pip==26.3.1 --hash=sha256:5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb' \
    'setuptools==80.10.2 --hash=sha256:95b30ddfb717250edb492926c92b5221f7ef3fbcc2b07579bcd4a27da21d0173' \
    'wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab' \
  | /build/uv pip install --no-deps --require-hashes --target /build/for-diso --requirements - \
 && grep '^diso==' /build/requirements.txt \
  | PATH="/build/for-diso/bin:$PATH" PYTHONPATH=/build/for-diso FORCE_CUDA=1 CUDAARCHS="$(echo "$TORCH_CUDA_ARCH_LIST" | grep -oE '[0-9]+[.][0-9]' | tr -d . | paste -sd ';')" \
    python /build/cuda_home.py /build/cuda \
    /build/uv pip install --no-deps --require-hashes --no-build-isolation --no-binary :all: --requirements -
RUN [ -s /build/trusted.pem ] && export SSL_CERT_FILE=/build/trusted.pem; \
    export UV_NO_CACHE=1 UV_PYTHON=/opt/venv ${INDEX_URL:+"UV_DEFAULT_INDEX=$INDEX_URL"} \
 && printf '%s\n' \
    'pip==26.3.1 --hash=sha256:5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb' \
    'setuptools==80.10.2 --hash=sha256:95b30ddfb717250edb492926c92b5221f7ef3fbcc2b07579bcd4a27da21d0173' \
    'wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab' \
  | /build/uv pip install --no-deps --require-hashes --target /build/for-spatial-correlation-sampler --requirements - \
 && grep '^spatial-correlation-sampler==' /build/requirements.txt \
  | PATH="/build/for-spatial-correlation-sampler/bin:$PATH" PYTHONPATH=/build/for-spatial-correlation-sampler FORCE_CUDA=1 CUDAARCHS="$(echo "$TORCH_CUDA_ARCH_LIST" | grep -oE '[0-9]+[.][0-9]' | tr -d . | paste -sd ';')" \
    python /build/cuda_home.py /build/cuda \
    /build/uv pip install --no-deps --require-hashes --no-build-isolation --no-binary :all: --requirements -
RUN [ -s /build/trusted.pem ] && export SSL_CERT_FILE=/build/trusted.pem; \
    export UV_NO_CACHE=1 UV_PYTHON=/opt/venv ${INDEX_URL:+"UV_DEFAULT_INDEX=$INDEX_URL"} \
 && printf '%s\n' \
    'pip==26.3.1 --hash=sha256:5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb' \
    'setuptools==80.10.2 --hash=sha256:95b30ddfb717250edb492926c92b5221f7ef3fbcc2b07579bcd4a27da21d0173' \
    'wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab' \
  | /build/uv pip install --no-deps --require-hashes --target /build/for-torch-discounted-cumsum --requirements - \
 && grep '^torch-discounted-cumsum==' /build/requirements.txt \
  | PATH="/build/for-torch-discounted-cumsum/bin:$PATH" PYTHONPATH=/build/for-torch-discounted-cumsum FORCE_CUDA=1 CUDAARCHS="$(echo "$TORCH_CUDA_ARCH_LIST" | grep -oE '[0-9]+[.][0-9]' | tr -d . | paste -sd ';')" \
    python /build/cuda_home.py /build/cuda \
    /build/uv pip install --no-deps --require-hashes --no-build-isolation --no-binary :all: --requirements -
RUN [ -s /build/trusted.pem ] && export SSL_CERT_FILE=/build/trusted.pem; \
    export UV_NO_CACHE=1 UV_PYTHON=/opt/venv ${INDEX_URL:+"UV_DEFAULT_INDEX=$INDEX_URL"} \
 && printf '%s\n' \
    'pip==26.3.1 --hash=sha256:5a08f47025d7d2502ca1434017098ba9ad26ab253cbfde8065aa4accc0d22afb' \
    'setuptools==80.10.2 --hash=sha256:95b30ddfb717250edb492926c92b5221f7ef3fbcc2b07579bcd4a27da21d0173' \
    'wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab' \
  | /build/uv pip install --no-deps --require-hashes --target /build/for-torchsort --requirements - \
 && grep '^torchsort==' /build/requirements.txt \
  | PATH="/build/for-torchsort/bin:$PATH" PYTHONPATH=/build/for-torchsort FORCE_CUDA=1 CUDAARCHS="$(echo "$TORCH_CUDA_ARCH_LIST" | grep -oE '[0-9]+[.][0-9]' | tr -d . | paste -sd ';')" \
    python /build/cuda_home.py /build/cuda \
    /build/uv pip install --no-deps --require-hashes --no-build-isolation --no-binary :all: --requirements -

FROM base
COPY --from=build /opt/venv /opt/venv
ENV PATH="/opt/venv/bin:$PATH" \
    HOME="/tmp" \
    USER="gpumatrix" \
    NVIDIA_DRIVER_CAPABILITIES="compute,utility" \
    NVIDIA_VISIBLE_DEVICES="all" \
    NVIDIA_DISABLE_REQUIRE="true" \
    CONDA_PREFIX="/opt/venv" \
    CC="/opt/venv/bin/gcc" \
    CXX="/opt/venv/bin/g++" \
    CUDA_HOME="/opt/venv" \
    CPATH="/opt/venv/targets/x86_64-linux/include:/opt/venv/lib/python3.11/site-packages/nvidia/cublas/include:/opt/venv/lib/python3.11/site-packages/nvidia/cuda_nvrtc/include:/opt/venv/lib/python3.11/site-packages/nvidia/cudnn/include:/opt/venv/lib/python3.11/site-packages/nvidia/cufft/include:/opt/venv/lib/python3.11/site-packages/nvidia/curand/include:/opt/venv/lib/python3.11/site-packages/nvidia/cusolver/include:/opt/venv/lib/python3.11/site-packages/nvidia/cusparse/include:/opt/venv/lib/python3.11/site-packages/nvidia/nccl/include:/opt/venv/lib/python3.11/site-packages/nvidia/nvtx/include" \
    LIBRARY_PATH="/opt/venv/targets/x86_64-linux/lib:/opt/venv/targets/x86_64-linux/lib/stubs"
ARG BASE_IMAGE
LABEL org.opencontainers.image.base.name="${BASE_IMAGE}" \
      org.opencontainers.image.title="five-extensions" \
      org.opencontainers.image.description="gpumatrix row: python 3.11, torch 2.8.0, nvcc 12.8, gcc 13" \
      org.opencontainers.image.version="2026-12-31" \
      gpumatrix.lock-digest="sha256:dcb8937e2e8fc6e02c072e708714122e108281d413e755355637829eecfef2fb"
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["/opt/venv/bin/activate-and-run"]
CMD ["python"]
# gpumatrix checksum: 3ede67707996c0bb
