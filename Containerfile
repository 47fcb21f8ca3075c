ARG BASE=docker.io/library/python:3.12-slim-bookworm

FROM ${BASE} AS build
# The base image's pip installs, so that the environment needs none of its own.
RUN python -m venv --without-pip /opt/slackwater
COPY requirements.lock /src/
RUN python -m pip --python /opt/slackwater install --no-cache-dir --require-hashes -r /src/requirements.lock
COPY . /src
RUN python -m pip --python /opt/slackwater install --no-cache-dir --no-deps /src

FROM ${BASE}
LABEL org.opencontainers.image.title="slackwater" \
      org.opencontainers.image.description="Fill idle servers with batch work without hurting online services" \
      org.opencontainers.image.licenses="Apache-2.0"
# The base image ships no bytecode, and a read-only container could never save any.
RUN python -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
COPY --from=build /opt/slackwater /opt/slackwater
ENV PATH=/opt/slackwater/bin:$PATH
ENTRYPOINT ["slackwater"]
CMD ["agent"]
