ARG BASE=docker.io/library/python:3.12-slim-bookworm

FROM ${BASE} AS build
RUN python -m venv /opt/slackwater
COPY requirements.lock /src/
RUN /opt/slackwater/bin/pip install --no-cache-dir --require-hashes -r /src/requirements.lock
COPY . /src
RUN /opt/slackwater/bin/pip install --no-cache-dir --no-deps /src
RUN /opt/slackwater/bin/pip uninstall --yes pip setuptools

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
