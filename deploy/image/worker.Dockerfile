# sandyard-worker. The context is a folder of the programs, built for Linux.
# They are static, so any base will do that has a shell and CA certificates.
ARG BASE_IMAGE=alpine:3

FROM ${BASE_IMAGE}
USER 0
RUN test -s /etc/ssl/certs/ca-certificates.crt \
	&& mkdir -p /var/lib/sandyard \
	&& chown 1000:1000 /var/lib/sandyard
COPY worker guest submit yardctl gateway /usr/local/bin/

# The worker must own its state directory, and root may own a volume that is mounted above it.
ENV SANDYARD_HOME=/var/lib/sandyard/state
USER 1000:1000
WORKDIR /
ENTRYPOINT ["/usr/local/bin/worker"]
CMD ["run"]
