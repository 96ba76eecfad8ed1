"""Runs the suites beside this file with Vercel's real SDK, in a pytest of their own."""

import io
import tarfile
from pathlib import Path

from tests.support import images, sdks
from tests.support.sites import GIT_LOGIN, GIT_PASSWORD


def test_the_sdk(daemon, name, sites):
    images.built_in("vercel")
    with tarfile.open(fileobj=(tarball := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("from-tarball"))
    sites.publish(f"{name}.tgz", tarball.getvalue())
    token = daemon.client.create_token(name, sandboxes=[f"{name}-*"]).token
    env = sdks.environment("vercel", daemon, token) | {
        "TEST_SANDBOX": name,
        "TEST_IMAGE": images.busybox(),
        "TEST_REPOSITORY": sites.repository(f"private/{name}.git", {"a": "1"}, {"a": "2"}),
        "TEST_LOGIN": GIT_LOGIN,
        "TEST_PASSWORD": GIT_PASSWORD,
    }
    try:
        sdks.run_suites(env, Path(__file__).with_name("suite_sandbox.py"))
    finally:
        daemon.client.revoke_token(name)


def test_the_examples_of_its_readme_and_of_our_manual(daemon):
    images.built_in("vercel")
    env = sdks.environment("vercel", daemon, daemon.token) | {"TEST_IMAGE": images.busybox()}
    sdks.run_suites(env, Path(__file__).with_name("suite_examples.py"))


def test_an_outage_never_makes_it_delete_a_sandbox(new_daemon):
    daemon = new_daemon().start()
    env = sdks.environment("vercel", daemon, daemon.token)
    env |= {"TEST_IMAGE": images.busybox(), "TEST_STORE": str(daemon.store)}
    sdks.run_suites(env, Path(__file__).with_name("suite_outage.py"))
