# From the root of the checkout: docker build -f deploy/Dockerfile -t ioprofile .
FROM debian:bookworm-slim AS build
COPY . /src
RUN apt-get update \
    && grep -v '^#' /src/scripts/packages-build.txt | xargs apt-get install -y --no-install-recommends ca-certificates \
    && python3 -m venv /opt/ioprofile \
    && /opt/ioprofile/bin/pip install --no-cache-dir /src

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 libbpf1 fio sysbench \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/ioprofile /opt/ioprofile
ENV PATH=/opt/ioprofile/bin:$PATH
ENTRYPOINT ["ioprofile"]
CMD ["agent"]
