"""The environment variables that make programs use the proxy and trust its certificates."""

from .layout import LOCAL, PROXY

BUNDLE, APT_CONFIG = f"{LOCAL}/certificates.pem", f"{LOCAL}/apt.conf"

_URL = f"http://{PROXY[0]}:{PROXY[1]}"
# httpx refuses to start if no_proxy has `[::1]`, and needs an extra package if all_proxy is set.
_VARIABLES = {
    "http_proxy": _URL,
    "https_proxy": _URL,
    "no_proxy": "localhost,.localhost,127.0.0.1,::1,0.0.0.0,sandbox",
}
PROXY_ENV = _VARIABLES | {name.upper(): value for name, value in _VARIABLES.items()}
PROXY_ENV["NODE_USE_ENV_PROXY"] = "1"

_BUNDLE_NAMES = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS"
TRUST_ENV = dict.fromkeys(_BUNDLE_NAMES.split(), BUNDLE) | {"APT_CONFIG": APT_CONFIG}

SUDO_RULE = f'Defaults env_keep += "{" ".join(PROXY_ENV | TRUST_ENV)}"'
