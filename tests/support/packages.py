"""Indexes for pip, npm and apt, each with one small package that says hello."""

import hashlib
import io
import json
import tarfile
import zipfile


def tar(files, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode, format=tarfile.GNU_FORMAT) as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            member.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def wheel():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("greeting.py", "TEXT = 'hello from pip'")
        archive.writestr(
            "greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n"
        )
        archive.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("greeting-1.dist-info/RECORD", "")
    return buffer.getvalue()


def for_pip(sites):
    """The URL of an index with `greeting`."""
    sites.publish("simple/greeting/greeting-1-py3-none-any.whl", wheel())
    return "https://site.test/simple/"


def for_npm(sites):
    package = {"name": "greeting", "version": "1.0.0"}
    files = {"package/package.json": json.dumps(package), "package/index.js": "console.log('hello from npm')"}
    sites.publish("npm/greeting.tgz", tar(files))
    versions = {"1.0.0": package | {"dist": {"tarball": "https://site.test/npm/greeting.tgz"}}}
    sites.publish(
        "npm/greeting", json.dumps(package | {"dist-tags": {"latest": "1.0.0"}, "versions": versions})
    )
    return "https://site.test/npm/"


def for_apt(sites):
    """The path of a flat repository."""
    control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: T\nDescription: hello\n"
    members = {
        "debian-binary": b"2.0\n",
        "control.tar.gz": tar({"./control": control}),
        "data.tar.gz": tar({"./usr/": "", "./usr/bin/": "", "./usr/bin/greeting": "echo hello from apt"}),
    }
    deb = b"!<arch>\n" + b"".join(
        f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)
        for name, data in members.items()
    )
    sites.publish("apt/greeting.deb", deb)
    digest = hashlib.sha256(deb).hexdigest()
    sites.publish("apt/Packages", f"{control}Filename: greeting.deb\nSize: {len(deb)}\nSHA256: {digest}\n")
    return "/apt"
