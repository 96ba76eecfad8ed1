# The default image, which also gives the guest its Python. We fill in the three names in capitals ourselves,
# since on some engines every instruction, even ARG, takes many seconds.
FROM @BASE@

# A bootstrapped base has the packages already. sshd's host keys are removed, or all sandboxes would share them.
RUN dpkg -s @PACKAGES@ >/dev/null 2>&1 || { \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends @PACKAGES@ \
        && rm -rf /var/lib/apt/lists/*; \
    } \
    && rm -f /etc/ssh/ssh_host_* \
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
