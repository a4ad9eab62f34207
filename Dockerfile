# Debian or Ubuntu, with Python 3.11 or later as `python`, its venv module and, for CUDA, its headers.
ARG BASE=python:3.11-slim
# cpu, or a CUDA build that PyTorch publishes, such as cu130.
ARG TORCH=cpu

FROM ${BASE} AS build

ARG TORCH
ARG TORCH_INDEX=https://download.pytorch.org/whl/${TORCH}

WORKDIR /source
RUN python -m venv /opt/demur
COPY constraints.txt ./
RUN /opt/demur/bin/pip install --no-cache-dir --constraint constraints.txt --no-deps --index-url "${TORCH_INDEX}" torch
COPY pyproject.toml README.md ./
COPY app app
COPY core core
RUN /opt/demur/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgres]'
RUN /opt/demur/bin/python -m demur.engine.precompile

FROM ${BASE}

ARG TORCH
# Triton builds its launcher with a C compiler, on the machine that has the GPU.
RUN if [ "${TORCH}" != cpu ]; then \
      apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -r /var/lib/apt/lists/*; \
    fi
RUN useradd --uid 10001 --create-home demur && install --directory --owner demur /data
COPY --from=build /opt/demur /opt/demur
ENV PATH="/opt/demur/bin:${PATH}" DEMUR_DATABASE_URL=sqlite:////data/demur.sqlite3
# Under a read-only root, or as another user, only /tmp can be written.
ENV NUMBA_CACHE_DIR=/tmp/numba TRITON_CACHE_DIR=/tmp/triton MPLCONFIGDIR=/tmp/matplotlib
USER 10001
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python", "-m", "demur.probe"]
CMD ["demur", "serve", "--host", "0.0.0.0"]
