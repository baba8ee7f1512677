# One image for every service in docker-compose.yml, and for sites on other machines.

# Any Linux image with glibc, and Python 3.11 or later with venv.
ARG BASE_IMAGE=python:3.11-slim-bookworm

# Any wheels beside this file, for TORCH to name. LICENSE is there since COPY must match something.
FROM scratch AS wheels
COPY LICENSE *.whl /

FROM ${BASE_IMAGE}

ENV PATH=/venv/bin:$PATH

# Only what a deployment imports. Ray, torchvision and flwr-datasets serve simulations.
RUN python3 -m venv /venv && pip install --no-cache-dir \
    "flwr>=1.42,<1.43" beautifulsoup4 filelock jinja2 lazy-loader natsort numpy openpyxl pandas \
    pillow pyarrow pydantic rich safetensors scikit-learn tenacity threadpoolctl

# uv, which comes with Flower, finds PyTorch's CPU build: pip's choice brings gigabytes of CUDA.
# Each message starts a new Python on a read-only file system, so the bytecode is compiled here.
ARG TORCH=torch
RUN --mount=type=bind,from=wheels,target=/wheels cd /wheels \
    && uv pip install --no-cache --python /venv --compile-bytecode --torch-backend cpu "${TORCH}"

# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home freerider \
    && install -d -o freerider -g freerider /key /keys/public /public /runs /state

# The source stays, because the job bundles it as the Flower app.
WORKDIR /app
COPY pyproject.toml README.md LICENSE ./
COPY flwr_freerider flwr_freerider
RUN chmod -R a+rX . && pip install --no-cache-dir --no-deps .

# A site calls itself on loopback, which must not go to its proxy.
ENV NO_PROXY=127.0.0.1,localhost \
    FLWR_TELEMETRY_ENABLED=0 \
    FLWR_DISABLE_UPDATE_CHECK=1 \
    PYTHONUNBUFFERED=1
USER 10001:10001
CMD ["python", "-m", "flwr_freerider.deploy", "--help"]
