# sandyard-base, the default image of a sandbox. Its root is read-only there, so
# every tool keeps what it writes in the home.
ARG PYTHON_IMAGE=python:3.13-slim-bookworm
ARG NODE_IMAGE=node:22-bookworm-slim
ARG GO_IMAGE=golang:1.26-bookworm
ARG RUST_IMAGE=rust:1-slim-bookworm

FROM ${NODE_IMAGE} AS node
FROM ${GO_IMAGE} AS go

# The toolchain without rustup, which would want to write beside it.
FROM ${RUST_IMAGE} AS rust
RUN cp -a "$(rustc --print sysroot)" /toolchain

FROM ${PYTHON_IMAGE}
RUN apt-get update \
	&& DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
		build-essential ca-certificates curl git pkg-config procps ripgrep unzip xz-utils \
	&& rm -rf /var/lib/apt/lists/*
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir uv

COPY --from=node /usr/local/bin/node /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
COPY --from=go /usr/local/go /usr/local/go
COPY --from=rust /toolchain /usr/local/rust
# Node's import ignores NODE_PATH, and finds installed packages through /node_modules.
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
	&& ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx \
	&& ln -s /usr/local/go/bin/* /usr/local/rust/bin/* /usr/local/bin/ \
	&& ln -s /home/agent/.local/lib/node_modules /node_modules \
	&& git config --system user.name agent \
	&& git config --system user.email agent@sandbox.invalid \
	&& git config --system safe.directory '*' \
	&& useradd --uid 1000 --user-group --create-home --shell /bin/bash agent \
	&& install -d -o agent -g agent /workspace

# uv copies, since the home and the workspace are separate mounts that no hard link can span.
ENV LANG=C.UTF-8 \
	CARGO_HOME=/home/agent/.cargo \
	CARGO_INSTALL_ROOT=/home/agent/.local \
	GOBIN=/home/agent/.local/bin \
	NPM_CONFIG_PREFIX=/home/agent/.local \
	UV_LINK_MODE=copy
USER 1000:1000
WORKDIR /workspace
RUN python3 --version && uv --version && node --version && npm --version && go version \
	&& cargo --version && rustc --version && git --version && rg --version && cc --version
CMD ["bash"]
