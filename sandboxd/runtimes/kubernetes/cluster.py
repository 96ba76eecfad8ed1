"""Calls the Kubernetes API from threads, and translates its failures into sandboxd's errors."""

import json
import os
import threading
from collections.abc import Callable
from typing import Any

from kubernetes import client, config
from kubernetes.client.exceptions import ApiException
from urllib3.exceptions import HTTPError

from ...errors import AtCapacityError, SandboxdError, UnavailableError
from ...threads import Threads
from .. import INSTALLATION

Pod = dict[str, Any]

TIMEOUT = 30


class Cluster:
    """Reads and changes the pods of one namespace, as plain JSON."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self._api: Any = None
        self._connect_lock = threading.Lock()
        self._threads = Threads("cluster", 16)

    async def identity(self) -> str:
        """Return the namespace's uid. Its name is not enough, since another cluster may use the same."""
        return str(json.loads(await self._call("read_namespace", self.namespace))["metadata"]["uid"])

    async def get(self, name: str) -> Pod | None:
        body = await self._call("read_namespaced_pod", name, self.namespace, missing_ok=True)
        return json.loads(body) if body else None

    async def select(self, labels: str, limit: int | None = None) -> list[Pod]:
        """List the pods that match a label selector."""
        body = await self._call("list_namespaced_pod", self.namespace, label_selector=labels, limit=limit)
        return list(json.loads(body)["items"])

    async def create(self, pod: Pod) -> None:
        await self._call("create_namespaced_pod", self.namespace, pod)

    async def why_refused(self, pod: Pod) -> str | None:
        """Return why the cluster's admission rules would refuse a pod, or None. This creates nothing."""
        try:
            await self._call("create_namespaced_pod", self.namespace, pod, dry_run="All")
        except AtCapacityError:
            return None  # quotas are checked last
        except UnavailableError as error:
            if getattr(error.__cause__, "status", None) not in (400, 403, 422):
                raise
            return error.detail
        return None

    async def patch(self, name: str, changes: Pod, *, resize: bool = False) -> Pod:
        method = "patch_namespaced_pod_resize" if resize else "patch_namespaced_pod"
        return dict(json.loads(await self._call(method, name, self.namespace, changes)))

    async def delete(self, name: str, installation: str) -> None:
        """Delete a pod at once, even if its node does not answer. Another installation's is left alone."""
        pod = await self.get(name)
        if pod and pod["metadata"].get("labels", {}).get(INSTALLATION) == installation:
            method = "delete_namespaced_pod"
            await self._call(method, name, self.namespace, grace_period_seconds=0, missing_ok=True)

    async def log(self, name: str, container: str) -> bytes:
        method = "read_namespaced_pod_log"
        return await self._call(method, name, self.namespace, container=container, limit_bytes=1 << 20)

    async def configured(self, work: Callable[[Any], Any]) -> Any:
        """Call `work` with the client's configuration, in a thread: renewing a token may run a program."""
        return await self._threads(lambda: work(self._connect().api_client.configuration))

    async def _call(self, method: str, *args: object, missing_ok: bool = False, **options: object) -> bytes:
        """Call a method of the API, and return the raw reply. With `missing_ok`, a missing pod gives b""."""

        def request() -> bytes:
            function = getattr(self._connect(), method)
            return bytes(function(*args, **options, _preload_content=False, _request_timeout=TIMEOUT).data)

        try:
            return await self._threads(request)
        except ApiException as error:
            status = _status(error)
            if missing_ok and error.status == 404 and status.get("details", {}).get("kind") == "pods":
                return b""  # this 404 is from the cluster itself, not from a proxy in front of it
            raise _translate(error, str(status.get("message") or error.reason)) from error
        except (HTTPError, OSError, config.ConfigException) as error:
            detail = f"Cannot reach the cluster ({error}). Outside one, KUBECONFIG says where it is."
            raise UnavailableError("engine_unavailable", detail) from error

    def _connect(self) -> Any:
        with self._connect_lock:
            if not self._api:
                settings = client.Configuration()
                if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
                    config.load_incluster_config(settings)
                else:
                    config.load_kube_config(os.environ.get("KUBECONFIG"), client_configuration=settings)
                settings.connection_pool_maxsize, settings.retries = 16, 0
                self._api = client.CoreV1Api(client.ApiClient(settings))
            return self._api


def _status(error: Any) -> dict[str, Any]:
    """Return the Status object in an error's body, or an empty one if the body is something else."""
    try:
        return dict(json.loads(error.body))
    except (TypeError, ValueError):
        return {}


def _translate(error: Any, message: str) -> SandboxdError:
    if "exceeded quota" in message:
        return AtCapacityError("at_capacity", f"The namespace is full: {message}", retry_after=5)
    return UnavailableError("engine_unavailable", f"The cluster answered {error.status}: {message}")
