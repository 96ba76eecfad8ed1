# Installs into the default image what Debian lacks or has too old: Node from conda-forge, and uv from PyPI.
set -eu
cd /tmp/build

# For these downloads, also trust what the daemon's machine trusts, in case its network inspects TLS.
cat /etc/ssl/certs/ca-certificates.crt >> certificates.pem
export SSL_CERT_FILE="$PWD/certificates.pem" PIP_CERT="$PWD/certificates.pem" HOME="$PWD"
export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore PIP_RETRIES=2 PYTHONDONTWRITEBYTECODE=1

pip install --quiet --target . py-rattler==0.30.0
python3 - << 'END'
import asyncio
import rattler


async def install_node():
    system = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], ["nodejs 26.*"], virtual_packages=system)
    await rattler.install(packages, "/opt/node", show_progress=False)


asyncio.run(install_node())
END
pip install --quiet 'uv==0.13.*'

# Both trust what the system trusts, whatever their environment, and `npm install -g` installs onto PATH.
printf '#!/bin/sh\nNODE_USE_SYSTEM_CA=${NODE_USE_SYSTEM_CA-1} exec /opt/node/bin/node "$@"\n' > node
install node /usr/local/bin/
ln -s /opt/node/bin/npm /opt/node/bin/npx /usr/local/bin/
ln -sf /etc/ssl/certs/ca-certificates.crt /opt/node/ssl/cacert.pem
mkdir /etc/uv && echo 'system-certs = true' > /etc/uv/uv.toml
echo prefix=/usr/local > /opt/node/lib/node_modules/npm/npmrc
