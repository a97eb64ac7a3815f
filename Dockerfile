# Two images, from the Debian packages of the last commit.  See docs/installing.md.
ARG PG_MAJOR=15

FROM postgres:${PG_MAJOR}-bookworm AS packages
RUN apt-get update && apt-get install -y --no-install-recommends git make
WORKDIR /source
COPY .git .git
RUN git reset --quiet --hard && PG_SUPPORTED_VERSIONS=$PG_MAJOR make deb

# PostgreSQL's own image with the extension, which its first start creates in POSTGRES_DB.
FROM postgres:${PG_MAJOR}-bookworm AS postgres
COPY --from=packages /source/postgresql-*-lockfence_*.deb /tmp/
RUN dpkg --install /tmp/*.deb && rm /tmp/*.deb \
 && echo 'CREATE EXTENSION lockfence;' > /docker-entrypoint-initdb.d/00-lockfence.sql

# The program alone.  The user is a number, so that Kubernetes can tell that it is not root.
FROM debian:bookworm-slim AS program
COPY --from=packages /source/lockfence_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/*.deb tzdata \
 && rm -r /tmp/*.deb /var/lib/apt/lists/*
USER 65534:65534
ENTRYPOINT ["lockfence"]
CMD ["serve"]
