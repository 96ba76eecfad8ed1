"""The others, each through its public interface: `start`, `run` a command for its output, `close`."""

import asyncio
import io
import logging
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version

from tests.support import engines, images

REX_LAUNCHER = b'#!/bin/sh\nPYTHONPATH=/opt/rex exec python3 /opt/rex/bin/swerex-remote "$@"\n'


def image() -> str:
    """The default image, with SWE-ReX's server and restic. All ways use it."""
    tag = f"sandboxd-bench:{images.default().partition(':')[2]}-{version('swe-rex')}"
    if images.images.find(images.engine().api, tag):
        return tag
    with tempfile.TemporaryDirectory() as folder:
        install = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--target",
            folder,
            "--python-version",
            "3.13",  # the default image's
        ]
        wanted = [f"swe-rex=={version('swe-rex')}", "--only-binary", ":all:", "--no-compile"]
        subprocess.run([*install, *wanted], check=True)
        added = io.BytesIO()
        with tarfile.open(fileobj=added, mode="w") as archive:
            archive.add(folder, "opt/rex", filter=lambda member: member.replace(mode=0o755, deep=False))
            archive.add(str(shutil.which("restic")), "usr/local/bin/restic")
            launcher = tarfile.TarInfo("usr/local/bin/swerex-remote")
            launcher.size, launcher.mode = len(REX_LAUNCHER), 0o755
            archive.addfile(launcher, io.BytesIO(REX_LAUNCHER))
    recipe = f"FROM {images.default()}\nADD added.tar /\nRUN sudo python3 -m compileall -q /opt/rex"
    return images.build(recipe, {"added.tar": added.getvalue()}, tag)


class Docker:
    def start(self, image: str, network: str = "none", **host: object) -> None:
        api = self.api = images.engine().api
        config = api.create_host_config(network_mode=network, **host)
        self.id = api.create_container(
            image, ["sleep", "infinity"], host_config=config, stop_signal="SIGKILL"
        )["Id"]
        api.start(self.id)

    def run(self, command: str, **options: object) -> str:
        created = self.api.exec_create(self.id, ["bash", "-c", command], **options)
        output = self.api.exec_start(created).decode()
        assert self.api.exec_inspect(created)["ExitCode"] == 0, output
        return output

    def close(self) -> None:
        self.api.remove_container(self.id, force=True, v=True)


class OpenAIAgents:
    def __init__(self) -> None:
        import agents
        from agents.sandbox.sandboxes import docker

        agents.set_tracing_disabled(True)
        self._docker, self._run = docker, asyncio.new_event_loop().run_until_complete

    def start(self, image: str) -> None:
        self._client = self._docker.DockerSandboxClient(images.engine())
        options = self._docker.DockerSandboxClientOptions(image, network_mode="none")
        self._session = self._run(self._client.create(options=options))
        self._run(self._session.start())

    def run(self, command: str) -> str:
        return self._run(self._session.exec("bash", "-c", command, shell=False)).stdout.decode()

    def close(self) -> None:
        self._run(self._client.delete(self._session))


class LlmSandbox:
    def __init__(self) -> None:
        from llm_sandbox import SandboxSession

        self._new = SandboxSession

    def start(self, image: str) -> None:
        configs = {"network_mode": "none", "stop_signal": "SIGKILL", "command": "sleep infinity"}
        self._session = self._new(
            image=image,
            keep_template=True,
            skip_environment_setup=True,
            runtime_configs=configs,
            workdir="/tmp",
        )
        self._session.open()

    def run(self, command: str) -> str:
        return self._session.execute_command(f"bash -c '{command}'").stdout

    def close(self) -> None:
        self._session.close()


class SweRex:
    def __init__(self) -> None:
        from swerex.deployment.docker import DockerDeployment
        from swerex.runtime import abstract

        logging.disable(logging.INFO)
        self._new, self._actions = DockerDeployment, abstract
        self._run = asyncio.new_event_loop().run_until_complete

    def start(self, image: str) -> None:
        # The tests' engines have no bridge to publish a port on. Their "host" network is a private loopback.
        network = {"port": 8000, "docker_args": ["--network=host"]} if engines.CURRENT else {}
        self._deployment = self._new(image=image, pull="never", **network)
        self._run(self._deployment.start())

    def run(self, command: str) -> str:
        """With no shell."""
        return self._run(
            self._deployment.runtime.execute(self._actions.Command(command=command.split()))
        ).stdout

    def open_shell(self) -> None:
        self._run(self._deployment.runtime.create_session(self._actions.CreateBashSessionRequest()))

    def run_in_shell(self, command: str) -> str:
        return self._run(
            self._deployment.runtime.run_in_session(self._actions.BashAction(command=command))
        ).output

    def close(self) -> None:
        self._run(self._deployment.stop())


PEERS = {"OpenAI Agents": OpenAIAgents, "llm-sandbox": LlmSandbox, "SWE-ReX": SweRex}
