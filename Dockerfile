# The daemon's image. BASE needs Python 3.11 or newer with pip, and root as its user.
# The daemon stays root: whoever has the engine's socket is so in effect.
ARG BASE=python:3.11-slim-bookworm
FROM $BASE

COPY . /source
# Wheels in .tools/wheels are used instead of an index.
RUN cd /source \
    && if [ -d .tools/wheels ]; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/source/.tools/wheels; fi \
    && python3 -m venv --without-pip /opt/sandboxd \
    && python3 -m pip --python /opt/sandboxd/bin/python install --no-cache-dir -c requirements.lock '.[kubernetes]' \
    && ln -s /opt/sandboxd/bin/sandboxd /usr/local/bin/

ENV SANDBOXD_HOST=0.0.0.0 SANDBOXD_DATA_DIR=/data
CMD ["sandboxd", "serve"]
