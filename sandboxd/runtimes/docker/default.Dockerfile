# The default image, which also gives the guest its Python. We fill in the three names in capitals ourselves,
# since on some engines every instruction, even ARG, takes many seconds.
FROM @BASE@
COPY build /tmp/build

# A bootstrapped base has the packages already. sshd's host keys are removed, or all sandboxes would share them.
RUN export DEBIAN_FRONTEND=noninteractive \
    && apt_install() { apt-get update && apt-get install -y --no-install-recommends "$@"; } \
    && { dpkg -s @PACKAGES@ >/dev/null 2>&1 || apt_install @PACKAGES@; } \
    && { sh /tmp/build/node_and_uv.sh || { \
        echo "WARNING: Node and uv could not be downloaded. The image gets Debian's Node, and no uv." \
        && rm -rf /opt/node && apt_install nodejs npm; \
    }; } \
    && rm -rf /tmp/build /var/lib/apt/lists/* /etc/ssh/ssh_host_* \
    && mkdir -p /etc/chromium/policies/managed /etc/opt/chrome/policies/managed \
        /etc/opt/chrome_for_testing/policies/managed \
    && useradd --create-home --uid 1000 --shell /bin/bash sandbox \
    && echo 'sandbox ALL=(ALL:ALL) NOPASSWD: ALL' > /etc/sudoers.d/sandbox \
    && echo 'Defaults env_keep += "DEBIAN_FRONTEND PIP_BREAK_SYSTEM_PACKAGES"' >> /etc/sudoers.d/sandbox \
    && echo '@SUDO_RULE@' > /etc/sudoers.d/sandboxd-proxy \
    && chmod 440 /etc/sudoers.d/sandbox* \
    && install -d -o sandbox -g sandbox /workspace

ENV LANG=C.UTF-8 \
    DEBIAN_FRONTEND=noninteractive \
    PIP_BREAK_SYSTEM_PACKAGES=1 \
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/home/sandbox/.local/bin
USER sandbox
WORKDIR /workspace
