# The S3 server of compose.yaml. Garage's own image has no shell, and a new server needs a few commands.
ARG GARAGE=dxflrs/garage:v2.2.0
ARG BASE=python:3.11-slim-bookworm
FROM $GARAGE AS garage
FROM $BASE

COPY --from=garage /garage /usr/local/bin/garage
COPY garage.toml start-garage.sh /etc/
CMD ["bash", "/etc/start-garage.sh"]
