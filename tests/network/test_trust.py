"""Programs trust the daemon's and the operator's authorities, and snapshots do not hold them."""

import ssl
import subprocess
from pathlib import Path

import pytest

from sandboxd.guest.state import certificates
from tests.support import images, packages
from tests.support.boxes import cycle, run
from tests.support.daemon import wait_for
from tests.support.sites import ONLY_SITES

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
SECRETS = {"key": {"domain": "site.test", "value": "Bearer x"}}
PROGRAMS = [
    "curl -fsS",
    "curl -fsS --cacert /etc/ssl/certs/ISRG_Root_X1.pem --capath /etc/ssl/certs",
    "wget -qO-",
    "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())'",
    "node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)'",
]


def changes(daemon, box):
    return [change.path for change in daemon.client.snapshot(box.snapshot().id).diff()]


def test_what_trusts_the_system_needs_no_variable(online):
    online.update(secrets=SECRETS)
    for program in PROGRAMS:
        output = run(
            online,
            ["env", "-i", "sh", "-c", f"for s in site other; do {program} https://$s.test/echo/; done"],
        )
        assert output.count("/echo/") == 2, program


@pytest.mark.slow
def test_uv_does_too(online, sites):
    online.update(secrets=SECRETS)
    install = (
        f"uv pip install --no-cache --target $(mktemp -d) --index-url {packages.for_pip(sites)} greeting"
    )
    assert "greeting" in online.exec(["env", "-i", "sh", "-lc", install]).check().stderr


@pytest.mark.slow
def test_snapshots_have_the_users_changes_and_not_ours(daemon, name):
    box = daemon.client.sandbox(name, network=ONLY_SITES, secrets=SECRETS)
    assert "Added by sandboxd" in run(box, f"cat {BUNDLE}") and changes(daemon, box) == []
    run(box, f"echo '# mine' | sudo tee -a {BUNDLE}")
    assert changes(daemon, box) == [BUNDLE]
    saved = daemon.client.snapshot(box.stop().snapshot).read_file(BUNDLE)
    assert saved.endswith(b"-----END CERTIFICATE-----\n# mine\n") and b"sandboxd" not in saved
    cycle(box)
    assert "/echo/" in run(
        box, "sudo update-ca-certificates --fresh >&2; env -i curl -fsS https://site.test/echo/"
    )


def test_a_bundle_that_is_being_downloaded_or_has_two_names_is_saved_as_the_user_made_it(
    daemon, small, sites
):
    sites.publish("bundle.pem", "# downloaded\n")
    run(small, f"mkdir -p /etc/ssl/certs; echo '# old' > {BUNDLE}")
    small.update(secrets=SECRETS)
    run(small, f"wget -qO- plain.test/bundle.pem > {BUNDLE}; ln {BUNDLE} /another-name")
    wait_for(lambda: "Added by sandboxd" in run(small, f"cat {BUNDLE}"))
    snapshot = daemon.client.snapshot(small.snapshot().id)
    assert snapshot.read_file(BUNDLE) == snapshot.read_file("/another-name") == b"# downloaded\n"


@pytest.mark.slow
def test_removing_the_last_secret_removes_the_authority(new_daemon):
    box = new_daemon().start().client.sandbox("box", persistent=False)
    look = "find /etc -type l; cat /etc/ssl/cert.pem; stat -c '%a %u %Y' /etc/ssl/cert.pem /etc/ssl/certs"
    run(box, "mkdir -p /etc/ssl/certs /etc/chromium")
    trusted = ssl.create_default_context().get_ca_certs(binary_form=True)
    box.write_file("/opt/jdk/lib/security/cacerts", certificates.to_keystore(trusted))
    box.write_file("/opt/encrypted/lib/security/cacerts", bytes(1000))
    before = run(box, f"echo -n no line end > /etc/ssl/cert.pem; chown 7 /etc/ssl/cert.pem; {look}")
    box.update(secrets=SECRETS)
    links = run(box, "find /etc /opt -type l ! -name mtab").split()
    assert sorted(Path(link).suffix or Path(link).name for link in links) == [".0", ".json", "jssecacerts"]
    box.update(secrets={})
    assert run(box, look) == before and run(box, "ls /opt/jdk/lib/security") == "cacerts\n"


@pytest.mark.slow
def test_chromium_trusts_both(daemon, name, sites):
    image = images.with_packages("chromium")
    box = daemon.client.sandbox(name, image=image, network=ONLY_SITES, secrets=SECRETS, persistent=False)
    sites.publish("page.html", "<p>The page</p>")
    for host, trusted in (("site", True), ("other", True), ("stranger", False)):
        page = run(box, f"env -i chromium --headless --no-sandbox --dump-dom https://{host}.test/page.html")
        assert ("The page" in page) == trusted


@pytest.mark.parametrize(
    "subject", ["/CN=plain", "/C=DE/O=  Zwölf   ÄPFEL /CN=A+OU=b", f"/O={'x' * 64}/OU={'y' * 64}"]
)
def test_a_subject_has_the_hash_that_openssl_gives_it(subject, tmp_path):
    new = [
        "openssl",
        "req",
        "-x509",
        "-utf8",
        "-multivalue-rdn",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        subject,
    ]
    pem = subprocess.check_output([*new, "-keyout", tmp_path / "key"])
    expected = subprocess.check_output(["openssl", "x509", "-noout", "-hash"], input=pem).decode().strip()
    assert [certificates.subject_hash(der) for der in certificates.from_pem(pem)] == [expected]


def test_every_certificate_of_this_machine_is_found_in_a_keystore():
    trusted = ssl.create_default_context().get_ca_certs(binary_form=True)
    assert trusted and certificates.from_keystore(certificates.to_keystore(trusted)) == trusted
